"""A sliding window over a stream."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def with_neighbours(items: Iterable[Item]) -> Iterator[tuple[Item | None, Item, Item | None]]:
    """Each item between the one before and the one after. An error comes after the last item."""
    before = own = None
    try:
        for after in items:
            if own is not None:
                yield before, own, after
            before, own = own, after
    except Exception:
        if own is not None:
            yield before, own, None
        raise
    if own is not None:
        yield before, own, None
