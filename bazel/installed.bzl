"""Repositories for the TensorFlow of $PYTHON and the CUDA toolkit under $CUDA_HOME."""

_ASK_TENSORFLOW = """
import json, tensorflow as tf, build_ops
print(json.dumps({
    "root": tf.sysconfig.get_lib(),
    "defines": [flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D")],
    "includes": ["include"] + ["include/external/" + name for name in build_ops.XLA_INCLUDES],
    "flags": "\\n".join(
        f"{name} = {getattr(build_ops, name)!r}"
        for name in ["CXX_FLAGS", "KERNEL_FLAGS", "NVCC_FLAGS", "SIMD_TARGETS"]
    ),
}))
"""

_TENSORFLOW_BUILD = """
cc_library(
    name = "tensorflow",
    srcs = ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"],
    hdrs = glob(["include/**"], exclude = ["include/**/* *"]),
    defines = {defines},
    includes = {includes},
    visibility = ["//visibility:public"],
)
"""

_CUDA_BUILD = """
exports_files(["bin/nvcc"])

cc_library(
    name = "runtime",
    srcs = glob(["lib*/libcudart_static.a"])[:1],
    linkopts = ["-ldl", "-lpthread", "-lrt"],
    visibility = ["//visibility:public"],
)
"""

def _tensorflow(context):
    python = context.os.environ.get("PYTHON", "python3")
    answer = context.execute(
        [python, "-c", _ASK_TENSORFLOW],
        working_directory = str(context.workspace_root),
    )
    if answer.return_code:
        fail("Set PYTHON to an interpreter that has TensorFlow.\n" + answer.stderr)
    facts = json.decode(answer.stdout)
    for name in ["include", "libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]:
        context.symlink(facts["root"] + "/" + name, name)
    context.file("BUILD", _TENSORFLOW_BUILD.format(**facts))
    context.file("flags.bzl", facts["flags"])

def _cuda(context):
    for entry in context.path(context.os.environ.get("CUDA_HOME", "/usr/local/cuda")).readdir():
        context.symlink(entry, entry.basename)
    context.file("BUILD", _CUDA_BUILD)

installed_tensorflow = repository_rule(_tensorflow, environ = ["PYTHON"], local = True)
installed_cuda = repository_rule(_cuda, environ = ["CUDA_HOME"], local = True)
