"""Enough of bzl_library for Bazel's built-in packages to load."""

def bzl_library(name, **_kwargs):
    native.filegroup(name = name)
