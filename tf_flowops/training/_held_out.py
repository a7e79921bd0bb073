"""Sets pairs aside for validation, so that none of their frames is trained on."""

import collections
import os
from collections.abc import Sequence

import numpy as np

from tf_flowops import data

_LABELLED_SHARE, _UNLABELLED_SHARE = 20, 10  # one pair in this many
_LARGEST_SHARE = 4


def hold_out(pairs: Sequence[data.Pair], most: int = 64) -> tuple[list[data.Pair], list[data.Pair]]:
    """The pairs to train on, and at most `most` to validate on, which share no file with them.

    A clip is a chain of pairs that share files, and the last clips are held out whole. If they
    make more than a quarter of the data, only their end is. Fewer than 20 labelled pairs, or 4
    unlabelled ones, are all for training.
    """
    if all(pair.flow for pair in pairs):
        count = min(most, len(pairs) // _LABELLED_SHARE)
    else:
        count = min(most, max(len(pairs) // _UNLABELLED_SHARE, int(len(pairs) >= _LARGEST_SHARE)))
    files = [_files(pair) for pair in pairs]
    users = collections.defaultdict(list)
    for number, names in enumerate(files):
        for name in names:
            users[name].append(number)

    held: set[int] = set()
    for last in reversed(range(len(pairs))):
        waiting = [last] if len(held) < count else []
        while waiting:
            held.add(number := waiting.pop())
            waiting += [other for name in files[number] for other in users.pop(name, ())]
    if len(held) > len(pairs) / _LARGEST_SHARE:
        held = set(sorted(held)[-count:])
    hidden = {name for number in held for name in files[number]}
    rest = [pair for pair, names in zip(pairs, files, strict=True) if hidden.isdisjoint(names)]
    if not (rest and held):
        return list(pairs), []
    return rest, [pairs[part[0]] for part in np.array_split(sorted(held), count)]


def _files(pair: data.Pair) -> list[str]:
    return [os.path.realpath(path) for path in (pair.first, pair.second, pair.flow) if path]
