workspace(name = "tf_flowops")

load("//bazel:installed.bzl", "installed_cuda", "installed_tensorflow")

installed_tensorflow(name = "tensorflow")

installed_cuda(name = "cuda")
