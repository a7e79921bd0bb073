"""Other projects' signatures, layouts and defaults on our kernels, so that ported code runs."""

from tf_flowops.compat import addons, escoin, prroi, pytorch, sampler, softsplat, unflow

__all__ = ["addons", "escoin", "prroi", "pytorch", "sampler", "softsplat", "unflow"]
