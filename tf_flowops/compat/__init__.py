"""Other projects' signatures, layouts and defaults on our kernels, so that ported code runs."""

from tf_flowops.compat import addons, escoin, sampler, softsplat, unflow

__all__ = ["addons", "escoin", "sampler", "softsplat", "unflow"]
