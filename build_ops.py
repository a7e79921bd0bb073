"""Builds the native library of tf_flowops.

The first import calls `cached_library`. Run as a script, this builds ahead of time:

    python build_ops.py --cuda-arch 80,90 --output DIR    # then set TF_FLOWOPS_LIBRARY=DIR
"""

import argparse
import ctypes
import hashlib
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

SOURCES = Path(__file__).resolve().parent / "ops"
LIBRARY_NAME = "libflowops.so"
MANIFEST_NAME = "build.json"

CXX_FLAGS = ["-std=c++17", "-DNDEBUG", "-fPIC", "-fvisibility=hidden"]
KERNEL_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]
NVCC_FLAGS = ["--x=cu", "-std=c++17", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden"]
# Narrowest first. Of an inline function's copies the linker keeps the first, so in this order no
# target is handed one that uses wider instructions than its own.
SIMD_TARGETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma"],
}
XLA_INCLUDES = [
    "highwayhash",
    "farmhash_archive/src",
    "llvm-project/llvm/include",
    "llvm-project/mlir/include",
    "stablehlo",
    "shardy",
]
CACHE_CURE = "Set TF_FLOWOPS_CACHE to a folder that is writable and has room."
NVCC_CURE = (
    "Install the 'cuda' extra (pip install '.[cuda]'; it needs driver 580 or later), "
    "or put a CUDA toolkit's nvcc on PATH or under CUDA_HOME."
)


class BuildError(ImportError):
    """The library could not be built or used. The message gives the next step."""


class CudaUnavailableError(Exception):
    """Why the CUDA kernels are left out."""


class NoNvccError(CudaUnavailableError):
    """There is a GPU, but no compiler for it."""


@dataclass(frozen=True)
class Cuda:
    nvcc: str
    version: str
    architectures: tuple[int, ...]


@dataclass(frozen=True)
class Unit:
    """One object file: a compiler with its flags, and the sources that it reads as one."""

    command: tuple[str, ...]
    sources: tuple[Path, ...]


@dataclass(frozen=True)
class Library:
    path: Path
    cuda_architectures: tuple[int, ...]


def run(command: Sequence[str], folder: Path | None = None) -> str:
    try:
        result = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise BuildError(
            f"tf_flowops compiles its kernels with {command[0]}, which did not start "
            f"({error.strerror}). Install a C++17 compiler such as g++, or name one in CXX."
        ) from None
    if result.returncode:
        raise BuildError(
            f"tf_flowops could not build its kernels.\n\n$ {shlex.join(command)}\n"
            f"{result.stdout}{result.stderr}\n"
            "Check that the disk has room, and that CXX names a C++17 compiler (which nvcc must "
            "support too, if it is the one that failed). Then import again."
        )
    return result.stdout


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update((os.fsencode(part) if isinstance(part, str) else part) + b"\0")
    return hashed.hexdigest()[:20]


def is_whole(file: Path, checksum: Path) -> bool:
    try:
        return checksum.read_bytes() == digest(file.read_bytes()).encode()
    except FileNotFoundError:
        return False


def sources_digest() -> str:
    files = sorted(path for path in SOURCES.rglob("*") if path.suffix in (".h", ".cc"))
    return digest(*(path.name.encode() + path.read_bytes() for path in files))


def tensorflow_identity() -> str:
    flavour = "with" if tf.test.is_built_with_cuda() else "without"
    return f"{tf.__version__} ({tf.version.GIT_VERSION}, {flavour} CUDA)"


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = Path(os.environ.get("TF_FLOWOPS_CACHE") or user_cache / "tf_flowops")
    try:
        return folder.expanduser().absolute()
    except RuntimeError:
        raise BuildError(f"tf_flowops found no home folder for its cache. {CACHE_CURE}") from None


def query_driver() -> tuple[int, tuple[int, ...]]:
    """The driver's major CUDA version and the GPUs' architectures.

    NVML answers without opening a GPU, so `set_memory_growth` still works afterwards.
    """
    if not tf.test.is_built_with_cuda():
        raise CudaUnavailableError("this TensorFlow was built without CUDA")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        raise CudaUnavailableError("CUDA_VISIBLE_DEVICES hides every GPU")
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        raise CudaUnavailableError("no NVIDIA driver is installed") from None
    if nvml.nvmlInit_v2():
        raise CudaUnavailableError("the NVIDIA driver did not answer")
    version, count, major, minor = (ctypes.c_int() for _ in range(4))
    nvml.nvmlSystemGetCudaDriverVersion(ctypes.byref(version))
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    architectures = set()
    for index in range(count.value):
        gpu = ctypes.c_void_p()
        if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu)):
            nvml.nvmlDeviceGetCudaComputeCapability(gpu, ctypes.byref(major), ctypes.byref(minor))
            architectures.add(10 * major.value + minor.value)
    nvml.nvmlShutdown()
    if not architectures:
        raise CudaUnavailableError("the NVIDIA driver lists no GPU")
    return version.value // 1000, tuple(sorted(architectures))


def nvcc_candidates() -> Iterator[str]:
    folders = [os.environ.get("PATH", "")]
    if home := os.environ.get("CUDA_HOME"):
        folders.append(str(Path(home, "bin")))
    if wheels := importlib.util.find_spec("nvidia"):
        for root in wheels.submodule_search_locations or []:
            folders += map(str, sorted(Path(root).glob("cu[0-9]*/bin"), reverse=True))
    return filter(None, (shutil.which("nvcc", path=folder) for folder in folders))


def find_nvcc(architectures: Sequence[int], driver_major: int | None = None) -> Cuda:
    """The first nvcc that can compile for `architectures` and is no newer than the driver."""
    objections = []
    for nvcc in nvcc_candidates():
        try:
            version = run([nvcc, "--version"])
            known = run([nvcc, "--list-gpu-code"]).split()
        except BuildError:
            objections.append(f"{nvcc} does not run")
            continue
        major = max(map(int, re.findall(r"release (\d+)", version)), default=0)
        if unknown := [f"sm_{a}" for a in architectures if f"sm_{a}" not in known]:
            objections.append(f"{nvcc} cannot compile for {', '.join(unknown)}")
        elif major < 12:
            objections.append(f"{nvcc} is older than CUDA 12")
        elif driver_major is not None and major > driver_major:
            objections.append(f"{nvcc} is CUDA {major}, but the driver stops at {driver_major}")
        else:
            return Cuda(nvcc, version, tuple(architectures))
    raise NoNvccError(f"{'; '.join(objections) or 'no nvcc was found'}. {NVCC_CURE}")


def find_cuda() -> Cuda:
    driver_major, architectures = query_driver()
    return find_nvcc(architectures, driver_major)


def with_headers(sources: Sequence[Path], folders: Sequence[Path]) -> list[Path]:
    """`sources` and every header that they reach in `folders`."""
    files = list(sources)
    for file in files:
        for name in re.findall(r'#include "(.+)"', file.read_text(encoding="utf-8")):
            header = next((folder / name for folder in folders if (folder / name).is_file()), None)
            if header and header not in files:
                files.append(header)
    return files


class Builder:
    """Compiles and links the library, keeping object files in the cache for the next build."""

    include_folders: Sequence[Path] = (SOURCES,)

    def __init__(self, cuda: Cuda | None) -> None:
        if sys.platform != "linux":
            raise BuildError(f"tf_flowops runs on Linux, WSL2 included, not on {sys.platform}.")
        if tuple(map(int, tf.__version__.split(".")[:2])) < (2, 20):
            raise BuildError(f"tf_flowops needs TensorFlow 2.20 or later, found {tf.__version__}.")
        self.cuda = cuda
        self.cxx = shlex.split(os.environ.get("CXX") or "c++")
        self.toolchain = run([*self.cxx, "--version"]) + platform.machine()

    def tensorflow_flags(self) -> list[str]:
        include = Path(tf.sysconfig.get_include())
        folders = [include, *(include / "external" / name for name in XLA_INCLUDES)]
        defines = [flag for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")]
        return [*defines, *(f"-isystem{folder}" for folder in folders)]

    def adapter_flags(self) -> list[str]:
        return ["-DFLOWOPS_CUDA"] if self.cuda else []

    def nvcc_command(self, cuda: Cuda, source: Path | None = None) -> list[str]:
        # Warp groups need sm_90a, whose code cannot double as PTX, so only their users get it.
        groups = source and SOURCES / "cuda/warp_groups.h" in with_headers([source], [SOURCES])
        names = ["90a" if a == 90 and groups else a for a in cuda.architectures]
        codes = [f"-gencode=arch=compute_{name},code=sm_{name}" for name in names]
        newest = max(cuda.architectures)  # as PTX too, for the GPUs that come after it
        codes.append(f"-gencode=arch=compute_{newest},code=compute_{newest}")
        return [cuda.nvcc, "-ccbin", self.cxx[-1], *codes]

    def units(self) -> list[Unit]:
        """In link order."""
        cxx = [*self.cxx, *CXX_FLAGS]
        # TensorFlow's headers are slow to compile, so few units read them, and those are glue.
        glue = [*cxx, "-O1", *self.tensorflow_flags()]
        plain = (
            *sorted(SOURCES.glob("core/*.cc")),
            SOURCES / "cpu/target.cc",
            SOURCES / "cpu/threads.cc",
        )
        units = [
            Unit((*glue,), (SOURCES / "tensorflow/xla_adapter.cc",)),
            Unit(
                (*glue, *self.adapter_flags()),
                (SOURCES / "tensorflow/tf_adapter.cc", *sorted(SOURCES.glob("kernels/*/*_op.cc"))),
            ),
            Unit((*cxx, "-O2"), plain),
            Unit((*cxx, "-O3", *self.tensorflow_flags()), (SOURCES / "cpu/runner.cc",)),
        ]
        if self.cuda:
            for source in sorted(SOURCES.rglob("*.cu.cc")):
                units.append(Unit((*self.nvcc_command(self.cuda, source), *NVCC_FLAGS), (source,)))
        for target in SIMD_TARGETS if platform.machine() == "x86_64" else ["baseline"]:
            command = (*cxx, *KERNEL_FLAGS, f"-DFLOWOPS_TARGET={target}", *SIMD_TARGETS[target])
            units += [
                Unit(command, (source,)) for source in sorted(SOURCES.glob("kernels/*/cpu/*.cc"))
            ]
        return units

    def commands_digest(self, units: Sequence[Unit]) -> str:
        """Covers the tools and flags. Where TensorFlow is installed makes no difference."""
        words = [word for unit in units for word in unit.command]
        nvcc = self.cuda.version if self.cuda and self.cuda.nvcc in words else ""
        tensorflow = tensorflow_identity()  # stands for its headers, which no kernel reads
        return digest(
            self.toolchain, nvcc, *(tensorflow if w.startswith("-isystem") else w for w in words)
        )

    def compile(self, unit: Unit, scratch: Path) -> Path:
        files = with_headers(unit.sources, self.include_folders)
        key = digest(self.commands_digest([unit]), *(file.read_bytes() for file in files))
        cached = cache_folder() / "objects" / f"{key}.o"
        checksum = cached.with_suffix(".sum")
        if not is_whole(cached, checksum):
            *earlier, last = map(str, unit.sources)
            includes = [f"-I{folder}" for folder in self.include_folders]
            includes += [word for source in earlier for word in ("-include", source)]
            run([*unit.command, *includes, "-c", last, "-o", cached.name], scratch)
            checksum.write_text(digest((scratch / cached.name).read_bytes()))
            (scratch / cached.name).replace(cached)
        return cached

    def link(self, objects: Sequence[Path], scratch: Path) -> None:
        if self.cuda:
            # nvcc finds its own static runtime, except in the layout of its wheels.
            wheel_libraries = Path(self.cuda.nvcc).parents[1] / "lib"
            linker = [*self.nvcc_command(self.cuda), f"-L{wheel_libraries}", "--no-device-link"]
        else:
            linker = self.cxx
        # TensorFlow is loaded before us, so empty libraries of the same names save the linker ten
        # seconds. CUDA kernels need the real framework, to share its CUDA runtime.
        framework, core = "libtensorflow_framework.so.2", "libtensorflow_cc.so.2"
        for name in [core] if self.cuda else [core, framework]:
            run([*self.cxx, "-shared", "-xc++", os.devnull, "-o", name], scratch)
        libraries = [
            "-L.",
            "-Xlinker",
            "--no-as-needed",
            *tf.sysconfig.get_link_flags(),
            f"-l:{core}",
        ]
        run([*linker, "-shared", *map(str, objects), *libraries, "-o", LIBRARY_NAME], scratch)

    def build(self, output: Path) -> Library:
        """Builds into `output`, where the manifest appears last and vouches for the library."""
        from tqdm import tqdm

        objects_folder = cache_folder() / "objects"
        objects_folder.mkdir(parents=True, exist_ok=True)
        output.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=objects_folder) as compiling,
            tempfile.TemporaryDirectory(dir=output) as linking,
        ):
            pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
            try:
                jobs = [pool.submit(self.compile, unit, Path(compiling)) for unit in self.units()]
                for job in tqdm(as_completed(jobs), "compiling", len(jobs), disable=None):
                    job.result()
            finally:
                pool.shutdown(cancel_futures=True)
            self.link([job.result() for job in jobs], Path(linking))
            manifest = {
                "sources": sources_digest(),
                "tensorflow": tensorflow_identity(),
                "cuda_architectures": self.cuda.architectures if self.cuda else [],
                "library": digest(Path(linking, LIBRARY_NAME).read_bytes()),
            }
            Path(linking, MANIFEST_NAME).write_text(json.dumps(manifest, indent=2))
            for name in (LIBRARY_NAME, MANIFEST_NAME):
                Path(linking, name).replace(output / name)
        return built_library(output)


def built_library(folder: Path) -> Library:
    """The library in `folder`, if it is whole and was made for these sources and TensorFlow."""
    cure = "Build it again with build_ops.py, or unset TF_FLOWOPS_LIBRARY."
    try:
        manifest = json.loads((folder / MANIFEST_NAME).read_text())
        whole = manifest["library"] == digest((folder / LIBRARY_NAME).read_bytes())
        sources, tensorflow = manifest["sources"], manifest["tensorflow"]
        architectures = tuple(manifest["cuda_architectures"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BuildError(f"{folder} holds no build of tf_flowops ({error}). {cure}") from None
    if not whole:
        raise BuildError(f"The library in {folder} is damaged. {cure}")
    if sources != sources_digest():
        raise BuildError(f"{folder} was built from other sources of tf_flowops. {cure}")
    if tensorflow != tensorflow_identity():
        raise BuildError(
            f"{folder} was built for TensorFlow {tensorflow}, not {tensorflow_identity()}. {cure}"
        )
    return Library(folder.absolute() / LIBRARY_NAME, architectures)


def cached_library(builder: Builder) -> Library:
    """The library from the cache. Of all the processes that miss it, one builds it."""
    folder = cache_folder() / digest(sources_digest(), builder.commands_digest(builder.units()))
    try:
        return built_library(folder)
    except BuildError:
        import filelock
    try:
        with filelock.FileLock(f"{folder}.lock"):
            try:
                return built_library(folder)
            except BuildError:
                kernels = "CPU and CUDA" if builder.cuda else "CPU"
                print(f"tf_flowops: building {kernels} kernels, once, in {folder}", file=sys.stderr)
            return builder.build(folder)
    except OSError as error:
        raise BuildError(
            f"tf_flowops could not write to its cache ({error}). {CACHE_CURE}"
        ) from None


def main() -> None:
    parser = argparse.ArgumentParser(description="Builds the library of tf_flowops ahead of time.")
    parser.add_argument("--output", type=Path, required=True, help="for TF_FLOWOPS_LIBRARY")
    parser.add_argument(
        "--cuda-arch",
        type=lambda text: [int(number) for number in text.split(",")],
        help="GPU architectures such as 80,90; without it, CPU kernels only",
    )
    arguments = parser.parse_args()
    try:
        cuda = find_nvcc(arguments.cuda_arch) if arguments.cuda_arch else None
        if cuda:
            print(f"Compiling the CUDA kernels with {cuda.nvcc}", file=sys.stderr)
        print(Builder(cuda).build(arguments.output.absolute()).path)
    except (BuildError, CudaUnavailableError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
