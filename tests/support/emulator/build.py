"""Builds a library whose CPU device runs the CUDA kernels, on emulated warps.

It checks their indexing, barriers and arithmetic where there is no GPU. It says nothing about
speed, registers or inline PTX.
"""

from pathlib import Path

import build_ops

HERE = Path(__file__).parent


class EmulatorBuilder(build_ops.Builder):
    include_folders = (HERE, build_ops.SOURCES)

    def __init__(self, architecture, find_races):
        super().__init__(cuda=None)
        self.architecture, self.find_races = architecture, find_races

    def adapter_flags(self):
        return ["-DFLOWOPS_CUDA"]

    def units(self):
        flags = ["-O1", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", *self.tensorflow_flags()]
        # A misaligned access, which is fatal on a GPU, is fatal here too.
        checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        flags += [*checks, f"-DEMULATED_ARCHITECTURE={self.architecture}"]
        own, hooks = [HERE / "emulator.cc"], ()
        if self.find_races:
            flags += ["-DEMULATOR_FINDS_RACES", "-g1"]
            own.append(HERE / "races.cc")
            hooks = ("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")
        command = (*self.cxx, *build_ops.CXX_FLAGS, *flags)
        replaced = (build_ops.SOURCES / "cpu/runner.cc",)
        kept = [unit for unit in super().units() if unit.sources != replaced]
        return [
            *kept,
            *(build_ops.Unit(command, (source,)) for source in own),
            *(
                build_ops.Unit((*command, *hooks), (source,))
                for source in sorted(build_ops.SOURCES.rglob("*.cu.cc"))
            ),
        ]

    def commands_digest(self, units):
        files = [source for unit in units for source in unit.sources]
        own = [f for f in build_ops.with_headers(files, self.include_folders) if HERE in f.parents]
        extra = [file.read_bytes() for file in own]
        plain = super().commands_digest(units)
        return build_ops.digest(plain, *extra) if extra else plain
