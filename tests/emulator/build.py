"""Builds a library whose CPU device runs the CUDA kernels, on emulated warps.

It checks their indexing, barriers and arithmetic where there is no GPU. It says nothing about
speed or resource limits, and finds few races.
"""

from pathlib import Path

import build_ops

HERE = Path(__file__).parent


class EmulatorBuilder(build_ops.Builder):
    include_folders = (HERE, build_ops.SOURCES)

    def adapter_flags(self):
        return ["-DFLOWOPS_CUDA"]

    def units(self):
        flags = ["-O1", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", *self.tensorflow_flags()]
        # A misaligned access, which is fatal on a GPU, is fatal here too.
        checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        command = (*self.cxx, *build_ops.CXX_FLAGS, *flags, *checks)
        sources = [HERE / "emulator.cc", *sorted(build_ops.SOURCES.glob("*/*.cu.cc"))]
        replaced = (build_ops.SOURCES / "common" / "cpu_runner.cc",)
        kept = [unit for unit in super().units() if unit.sources != replaced]
        return kept + [build_ops.Unit(command, (source,)) for source in sources]

    def commands_digest(self, units):
        files = [source for unit in units for source in unit.sources]
        own = [f for f in build_ops.with_headers(files, self.include_folders) if HERE in f.parents]
        extra = [file.read_bytes() for file in own]
        plain = super().commands_digest(units)
        return build_ops.digest(plain, *extra) if extra else plain
