"""Other projects' signatures, layouts and defaults on our kernels, so that ported code runs."""

from tf_flowops.compat import addons, sampler, unflow

__all__ = ["addons", "sampler", "unflow"]
