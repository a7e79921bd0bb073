# The library that build_ops.py builds, with Bazel: see bazel/README.md.
load("@tensorflow//:flags.bzl", "CXX_FLAGS")
load("//bazel:kernels.bzl", "cpu_kernels", "cuda_kernels")

config_setting(
    name = "with_cuda",
    define_values = {"cuda": "true"},
)

cc_library(
    name = "headers",
    hdrs = glob(["ops/**/*.h"]),
    includes = ["ops"],
)

# TensorFlow's headers are slow to compile, so the schemas share the adapter's unit.
genrule(
    name = "schemas",
    srcs = ["ops/tensorflow/tf_adapter.cc"] + glob(["ops/kernels/*/*_op.cc"]),
    outs = ["tf_adapter_and_schemas.cc"],
    cmd = "cat $(SRCS) > $@",
)

cc_library(
    name = "adapters",
    srcs = glob([
        "ops/core/*.cc",
        "ops/cpu/*.cc",
    ]) + [
        "ops/tensorflow/xla_adapter.cc",
        ":schemas",
    ],
    copts = CXX_FLAGS + ["-O2"],
    local_defines = select({
        ":with_cuda": ["FLOWOPS_CUDA"],
        "//conditions:default": [],
    }),
    deps = [
        ":headers",
        "@tensorflow",
    ],
    alwayslink = True,
)

cpu_kernels(srcs = glob(["ops/kernels/*/cpu/*.cc"]))

cuda_kernels(
    name = "cuda",
    srcs = glob(["ops/**/*.cu.cc"]),
    hdrs = glob(["ops/**/*.h"]),
)

cc_binary(
    name = "libflowops.so",
    linkshared = True,
    # The narrowest target comes first, for the reason given in build_ops.py.
    deps = [
        ":adapters",
        ":baseline",
        ":avx2",
        ":avx512",
    ] + select({
        ":with_cuda": [":cuda"],
        "//conditions:default": [],
    }),
)

sh_test(
    name = "load_test",
    srcs = ["//bazel:load_test.sh"],
    data = [
        "//bazel:load_test.py",
        ":libflowops.so",
    ],
    env_inherit = ["PYTHON"],
)
