"""Rules for the kernels, with the flags of build_ops.py."""

COPTS = ["-std=c++17", "-DNDEBUG", "-fvisibility=hidden"]

_KERNEL_COPTS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]

_SIMD_TARGETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma"],
}

def cpu_kernels(srcs):
    """One library for each SIMD target, named after it."""
    for target, flags in _SIMD_TARGETS.items():
        native.cc_library(
            name = target,
            srcs = srcs,
            copts = COPTS + _KERNEL_COPTS + flags,
            local_defines = ["FLOWOPS_TARGET=" + target],
            deps = [":headers"],
            alwayslink = True,
        )

def cuda_kernels(name, srcs, hdrs):
    """Compiles for the architecture in --define=cuda_arch."""
    for source in srcs:
        native.genrule(
            name = source + ".compile",
            srcs = [source] + hdrs,
            outs = [source + ".pic.o"],
            cmd = ("$$(realpath $(location @cuda//:bin/nvcc)) -x cu -std=c++17 -O3 -Iops " +
                   "-arch=sm_$(cuda_arch) -Xcompiler=-fPIC,-fvisibility=hidden " +
                   "-c $(location %s) -o $@" % source),
            tools = ["@cuda//:bin/nvcc"],
            tags = ["manual"],
        )
    native.cc_library(
        name = name,
        srcs = [source + ".pic.o" for source in srcs],
        deps = ["@cuda//:runtime"],
        linkstatic = True,
        alwayslink = True,
        tags = ["manual"],
    )
