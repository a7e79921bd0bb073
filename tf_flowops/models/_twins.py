"""The one switch from the native ops to their `reference` twins."""

import contextlib
from collections.abc import Iterator

from tf_flowops import _native
from tf_flowops.reference import raw_ops


@contextlib.contextmanager
def twins() -> Iterator[None]:
    """A context, or a decorator, in which this thread's calls of our ops run their twins."""
    token = _native.ops_in_use.set(raw_ops)
    try:
        yield
    finally:
        _native.ops_in_use.reset(token)
