"""Builds the CUDA kernels into a library that needs no TensorFlow."""

from pathlib import Path

import typer

import build_ops

HERE = Path(__file__).parent


class StandaloneBuilder(build_ops.Builder):
    include_folders = (HERE, build_ops.SOURCES)

    def build_kernels(self, folders, output):
        def wanted(source):
            parts = source.relative_to(build_ops.SOURCES).parts
            return not folders or parts[0] != "kernels" or parts[1] in folders

        nvcc = self.nvcc_command(self.cuda)
        common = sorted(build_ops.SOURCES.glob("core/*.cc"))
        schemas = filter(wanted, sorted(build_ops.SOURCES.glob("kernels/*/*_op.cc")))
        host_flags = "-Xcompiler=" + ",".join([*build_ops.CXX_FLAGS, *self.adapter_flags()])
        units = [build_ops.Unit((*nvcc, host_flags), (*common, *schemas, HERE / "driver.cc"))]
        units += [u for u in self.units() if u.command[0] == nvcc[0] and wanted(u.sources[0])]
        objects = [str(self.compile(unit)) for unit in units]
        build_ops.run([*nvcc, "--no-device-link", "-shared", *objects, "-o", str(output)])


def main(output: Path, ops: str = "", cuda_arch: int = 90):
    """`--ops warp,softsplat` takes only those folders."""
    builder = StandaloneBuilder(build_ops.find_nvcc([cuda_arch]))
    builder.build_kernels(ops.split(",") if ops else [], output)


if __name__ == "__main__":
    typer.run(main)
