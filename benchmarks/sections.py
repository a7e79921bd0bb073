"""The generated parts of the README and the manual, by the names that their markers give."""

from collections.abc import Iterable, Iterator, Sequence

from benchmarks import main_rows, table
from benchmarks.models import job
from benchmarks.records import Record
from benchmarks.table import Table, cell, fastest, ours, peers, plain_tensorflow, ratio

LOSES_BELOW = 0.9  # a smaller loss is within what two runs differ by
JOB_COLUMNS = {
    "ours": "ours",
    "quick": "`--model quick`",
    "eager": "torchvision's RAFT-small",
    "compiled": "the same with `torch.compile`, in half precision",
}


class Results:
    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records

    def of(self, name: str, device: str = "GPU") -> list[Record]:
        return [r for r in self.records if (r.table, r.device) == (name, device)]

    def main(self, device: str) -> dict[str, Record]:
        found = {main_rows.label(r.name): r for r in self.of("float32", device)}
        return {label: found[label] for label in main_rows.MAIN_ROWS.values() if label in found}

    def beside_float32(self, name: str) -> Iterator[tuple[Record, Record]]:
        usual = {record.name: record for record in self.of("float32")}
        return ((record, usual[record.name]) for record in self.of(name) if record.name in usual)


def jobs(records: Sequence[Record], rows: Iterable[str] = job.UNITS) -> Table:
    def figure(record: Record, key: str) -> str:
        value = record.figures.get(key)
        return f"{cell([value])} {record.figures['unit']}" if value else ""

    by_name = {record.name: record for record in records}
    shown = [by_name[row] for row in rows if row in by_name]
    columns = {
        key: name for key, name in JOB_COLUMNS.items() if any(key in r.figures for r in shown)
    }
    return [
        {"job": r.name} | {name: figure(r, key) for key, name in columns.items()} for r in shown
    ]


def _gains(record: Record) -> dict[str, str]:
    own, peer = ours(record), fastest(peers(record))
    return {
        "ms": cell(own.ms),
        "gain over plain TensorFlow": ratio(plain_tensorflow(record).ms, own.ms),
        "fastest peer": peer.name,
        "gain over it": ratio(peer.ms, own.ms),
    }


def short(results: Results, device: str) -> Table:
    return [
        {"op": label, "shape": record.name.rpartition(": ")[2], **_gains(record)}
        for label, record in results.main(device).items()
    ]


def readme(results: Results) -> Table:
    lines, on_cpu = [], results.main("CPU")
    for label, record in results.main("GPU").items():
        if label in main_rows.IN_THE_README:
            line = {"op": label, **_gains(record)}
            if label in on_cpu:
                gain = _gains(on_cpu[label])["gain over plain TensorFlow"]
                line["on a CPU, over plain TensorFlow"] = gain
            lines.append(line)
    return lines


def losing(results: Results) -> Table:
    lines = []
    for record in [*results.of("float32"), *results.of("float32", "CPU")]:
        contenders = {**record.figures["tensorflow"], **peers(record)}
        rival = fastest({k: own for k, own in contenders.items() if not k.startswith("ours")})
        own = ours(record).ms
        if any(a and b and a < LOSES_BELOW * b for a, b in zip(rival.ms, own, strict=True)):
            lines.append(
                {
                    "device": record.device,
                    "row": record.name,
                    "fastest rival": rival.name,
                    "gain over it": ratio(rival.ms, own),
                }
            )
    return lines


def sparsity(results: Results) -> Table:
    """Ours beside each dense convolution that was timed."""
    lines = []
    for record in sorted(results.of("float32"), key=lambda record: record.name):
        if record.name.startswith("sparse_conv2d 3x3") and "28x28" in record.name:
            rivals = {name: cell(own["ms"]) for name, own in peers(record).items()}
            zeros = record.name.split()[2]
            lines.append({"zeros": zeros, "ours": cell(ours(record).ms), **rivals})
    return lines


def half_precision(results: Results) -> Table:
    lines: dict[str, dict[str, str]] = {}
    for dtype in ("float16", "bfloat16"):
        for record, usual in results.beside_float32(dtype):
            line = lines.setdefault(record.name, {"row": record.name})
            line[dtype] = cell(ours(record).ms)
            line[f"{dtype}'s gain over float32"] = ratio(ours(usual).ms, ours(record).ms)
    return list(lines.values())


def determinism(results: Results) -> Table:
    return [
        {
            "row": record.name,
            "ms": cell(ours(record).ms),
            "over the usual time": ratio(ours(record).ms, ours(usual).ms),
        }
        for record, usual in results.beside_float32("deterministic float32")
    ]


def scaling(results: Results) -> Table:
    lines = []
    for device in ("GPU", "CPU"):
        by_case: dict[str, list[Record]] = {}
        for record in results.of("scaling float32", device):
            by_case.setdefault(record.name.rpartition(":")[0], []).append(record)
        for case, pair in by_case.items():
            if len(pair) == 2:
                small, large = sorted(pair, key=lambda r: int(r.name.rpartition("x")[2]))
                times = ours(large).ms
                line = {
                    "device": device,
                    "row": case,
                    "ms at the larger size": cell(times),
                }
                lines.append(line | {"over the smaller": ratio(times, ours(small).ms)})
    return lines


def _in_order(records: Sequence[Record]) -> Table:
    return table.full(sorted(records, key=lambda record: record.figures["op"].lower()))


def sections(records: Sequence[Record]) -> dict[str, str]:
    results, separate = Results(records), table.measured_separately()
    tables = {
        "jobs": jobs(results.of("jobs")),
        "jobs on the CPU": jobs(results.of("jobs", "CPU")),
        "main jobs": jobs(results.of("jobs"), job.IN_THE_README),
        "main jobs on the CPU": jobs(results.of("jobs", "CPU"), job.ON_A_CPU_IN_THE_README),
        "training step": table.simple(results.of("training step"), "network"),
        "memory": table.simple(results.of("memory", "CPU"), "frames"),
        "ops": readme(results),
        "ops on the GPU": short(results, "GPU"),
        "ops on the CPU": short(results, "CPU"),
        "rows that lose": losing(results),
        "sparsity": sparsity(results),
        "every row on the GPU": _in_order(results.of("float32")),
        "every row on the CPU": _in_order(results.of("float32", "CPU")),
        "half precision": half_precision(results),
        "determinism": determinism(results),
        "scaling": scaling(results),
        "separate peers": [{"peer": k, "source": v} for k, v in separate["sources"].items()],
    }
    texts = {name: table.markdown(t) if t else "Not measured." for name, t in tables.items()}
    texts["separate peers"] = f"{separate['method']}\n\n{texts['separate peers']}"
    machines = {(record.table, record.device): record.machine for record in records}
    texts["machines"] = (
        f"The GPU is an {machines['float32', 'GPU']}. The CPU is {machines['jobs', 'CPU']} for the "
        f"whole jobs, and {machines['float32', 'CPU']} for the ops."
    )
    return texts
