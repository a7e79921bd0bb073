"""Rules for the kernels, with the flags of build_ops.py."""

load("@tensorflow//:flags.bzl", "CXX_FLAGS", "KERNEL_FLAGS", "NVCC_FLAGS", "SIMD_TARGETS")

def cpu_kernels(srcs):
    """One library for each SIMD target, named after it."""
    for target, flags in SIMD_TARGETS.items():
        native.cc_library(
            name = target,
            srcs = srcs,
            copts = CXX_FLAGS + KERNEL_FLAGS + flags,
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
            cmd = ("$$(realpath $(location @cuda//:bin/nvcc)) " + " ".join(NVCC_FLAGS) +
                   " -Iops -arch=sm_$(cuda_arch) -c $(location %s) -o $@" % source),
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
