"""Other projects' signatures, layouts and defaults on our kernels, so that ported code runs."""

from tf_flowops.compat import addons, escoin, sampler, unflow

__all__ = ["addons", "escoin", "sampler", "unflow"]
