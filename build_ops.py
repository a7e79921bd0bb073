"""Builds the native library of tf_flowops.

The first import calls `cached_library`. Run as a script, this builds ahead of time:

    python build_ops.py --cuda-arch 80,90 --output DIR    # then set TF_FLOWOPS_LIBRARY=DIR
"""

import argparse
import hashlib
import importlib.util
import itertools
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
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
# Small, and it includes the headers on which an nvcc and a host compiler fall out.
NVCC_PROBE = SOURCES / "cuda/runner.cu.cc"
EXTRA_OLDEST_ARCHITECTURE = 75  # that the nvcc of the 'cuda' extra compiles for


class BuildError(ImportError):
    """The library could not be built or used. The message gives the next step."""


class CommandError(BuildError):
    """A compiler or linker ran and failed."""

    def __init__(self, command: Sequence[str], output: str) -> None:
        super().__init__(
            f"tf_flowops could not build its kernels.\n\n$ {shlex.join(command)}\n{output}\n"
            "Check that the disk has room, and that CXX names a C++17 compiler (which nvcc must "
            "support too, if it is the one that failed). Then import again."
        )
        complaint = re.search(r"(?im)^.*\b(error|fatal)\b.*", output)
        self.cause = " ".join((complaint[0] if complaint else output).split())


class NoNvccError(Exception):
    """No nvcc can compile for the GPUs. The message gives the causes and the next step."""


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
        raise CommandError(command, result.stdout + result.stderr)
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


def nvcc_candidates() -> list[str]:
    folders = os.get_exec_path()
    if home := os.environ.get("CUDA_HOME"):
        folders.append(str(Path(home, "bin")))
    if wheels := importlib.util.find_spec("nvidia"):
        for root in wheels.submodule_search_locations or []:
            folders += map(str, sorted(Path(root).glob("cu[0-9]*/bin"), reverse=True))
    found: dict[Path, str] = {}
    for folder in [*folders, "/usr/local/cuda/bin"]:
        if nvcc := shutil.which("nvcc", path=folder):
            found.setdefault(Path(nvcc).resolve(), nvcc)
    return list(found.values())


def find_nvcc(
    architectures: Sequence[int], driver_major: int | None = None, doubtful: Sequence[int] = ()
) -> Cuda:
    """The first nvcc that is no newer than the driver, and compiles a file for `architectures`.

    Of the `doubtful` architectures, those that it knows are built too.
    """
    objections, compiler_failed = [], False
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
            wanted = {*architectures, *(a for a in doubtful if f"sm_{a}" in known)}
            cuda = Cuda(nvcc, version, tuple(sorted(wanted)))
            builder = Builder(cuda)
            try:
                builder.compile(builder.cuda_unit(cuda, NVCC_PROBE))
                return cuda
            except CommandError as error:
                objections.append(f"{nvcc} fails with {shlex.join(builder.cxx)} ({error.cause})")
                compiler_failed = True
            except OSError as error:
                objections.append(f"{nvcc} could not be tried in the cache ({error})")
    cure = nvcc_cure(architectures, driver_major)
    if compiler_failed:
        cure += " Or name a compiler that your nvcc supports in CXX."
    raise NoNvccError(f"{'; '.join(objections) or 'no nvcc was found'}. {cure}")


def nvcc_cure(architectures: Sequence[int], driver_major: int | None) -> str:
    extra = "the 'cuda' extra (pip install '.[cuda]')"
    toolkit = "Put the nvcc of a recent CUDA 12 toolkit on PATH or under CUDA_HOME"
    if min(architectures) < EXTRA_OLDEST_ARCHITECTURE:
        cure = f"{toolkit}, since CUDA 13 has dropped sm_{min(architectures)}"
        if driver_major and max(architectures) >= EXTRA_OLDEST_ARCHITECTURE:
            cure += ", or hide that GPU with CUDA_VISIBLE_DEVICES"
        return cure + (". The driver must be 525 or later." if (driver_major or 12) < 12 else ".")
    if driver_major is None or driver_major >= 13:
        return f"Install or upgrade {extra}."
    if driver_major == 12:
        return f"{toolkit}, or update the driver to 580 or later and install {extra}."
    return f"Update the driver to 580 or later, and install {extra}."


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
        if cuda and not tf.test.is_built_with_cuda():
            raise BuildError(
                "This TensorFlow was built without CUDA, and cannot use CUDA kernels. "
                "Leave out --cuda-arch, or install the 'tensorflow' package in its place."
            )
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
        # In CXX a wrapper such as ccache may come before the compiler, and flags after it.
        programs = list(itertools.takewhile(lambda word: not word.startswith("-"), self.cxx))
        host_flags = [f'-Xcompiler="{flag}"' for flag in self.cxx[len(programs) :]]
        return [cuda.nvcc, "-ccbin", programs[-1], *host_flags, *codes]

    def cuda_unit(self, cuda: Cuda, source: Path) -> Unit:
        return Unit((*self.nvcc_command(cuda, source), *NVCC_FLAGS), (source,))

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
            units += [self.cuda_unit(self.cuda, file) for file in sorted(SOURCES.rglob("*.cu.cc"))]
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

    def compile(self, unit: Unit) -> Path:
        files = with_headers(unit.sources, self.include_folders)
        key = digest(self.commands_digest([unit]), *(file.read_bytes() for file in files))
        cached = cache_folder() / "objects" / f"{key}.o"
        checksum = cached.with_suffix(".sum")
        if not is_whole(cached, checksum):
            *earlier, last = map(str, unit.sources)
            includes = [f"-I{folder}" for folder in self.include_folders]
            includes += [word for source in earlier for word in ("-include", source)]
            cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
                fresh = Path(scratch, cached.name)
                run([*unit.command, *includes, "-c", last, "-o", fresh.name], fresh.parent)
                checksum.write_text(digest(fresh.read_bytes()))
                fresh.replace(cached)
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

        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output) as linking:
            pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
            try:
                jobs = [pool.submit(self.compile, unit) for unit in self.units()]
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
    cure = "Build it again with tf-flowops build, or unset TF_FLOWOPS_LIBRARY."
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


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Builds the library of tf_flowops ahead of time.")
    parser.add_argument("--output", type=Path, required=True, help="for TF_FLOWOPS_LIBRARY")
    parser.add_argument(
        "--cuda-arch",
        type=lambda text: [int(number) for number in text.split(",")],
        help="GPU architectures such as 80,90; without it, CPU kernels only",
    )
    arguments = parser.parse_args(words)
    try:
        cuda = find_nvcc(arguments.cuda_arch) if arguments.cuda_arch else None
        if cuda:
            print(f"Compiling the CUDA kernels with {cuda.nvcc}", file=sys.stderr)
        print(Builder(cuda).build(arguments.output.absolute()).path)
    except (BuildError, NoNvccError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
