"""Builds the kernels with GCC's AddressSanitizer and UBSan, and restarts Python to load them."""

import os
import sys

import build_ops

ARITHMETIC = "-fsanitize=signed-integer-overflow,integer-divide-by-zero,shift,float-cast-overflow"
EVERYTHING = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize=vptr")
REPORTS = ("-g1", "-fno-sanitize-recover=all", "-fno-sanitize-undefined-trap-on-error")
RUNTIMES = ("libasan.so", "libubsan.so", "libstdc++.so")
ENVIRONMENT = {
    "ASAN_OPTIONS": (
        # Fresh memory holds NaN, so that an output which is never written shows.
        "malloc_fill_byte=255:max_malloc_fill_size=16777216:"
        # These checks misfire in TensorFlow and Python, which are not instrumented.
        "detect_leaks=0:detect_odr_violation=0:detect_container_overflow=0:"
        "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:"
        # Aborting makes pytest print the test's stack. Tracing every allocation is slow.
        "abort_on_error=1:malloc_context_size=0"
    ),
    "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
    # A captured report would be lost with the process.
    "PYTEST_ADDOPTS": f"--capture=sys {os.environ.get('PYTEST_ADDOPTS', '')}",
    # oneDNN's allocator would cut tensors from one block, with no guard between them.
    "TF_ENABLE_ONEDNN_OPTS": "0",
}


def sanitized(builder_class):
    class SanitizedBuilder(builder_class):
        def units(self):
            return [
                build_ops.Unit((*unit.command, *flags_for(unit)), unit.sources)
                for unit in super().units()
            ]

    return SanitizedBuilder


def flags_for(unit):
    name = unit.sources[0].name
    if name == "xla_adapter.cc":
        return ()
    if name == "tf_adapter.cc":  # holds the descriptions; Abseil's headers bear no other checks
        return ("-O0", ARITHMETIC, *REPORTS)
    on_coroutines = name.endswith((".cu.cc", "emulator.cc"))
    return ("-O1", *EVERYTHING, f"--param=asan-stack={int(not on_coroutines)}", *REPORTS)


def are_loaded():
    return RUNTIMES[0] in os.environ.get("LD_PRELOAD", "")


def restart_with_sanitizers(compiler):
    """ASan must be loaded before all else."""
    paths = [build_ops.run([*compiler, f"-print-file-name={name}"]).strip() for name in RUNTIMES]
    environment = {**os.environ, **ENVIRONMENT, "LD_PRELOAD": " ".join(paths)}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
