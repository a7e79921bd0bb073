"""Gradients of the gradient ops. They give TensorFlow second derivatives, and forward mode too.

A gradient op computes Jᵀg from an op's inputs x and an incoming g. What comes back for its results
is a direction v for x, so the value to differentiate is <v, Jᵀg> = <Jv, g>. Its gradient for g is
the tangent Jv, and that for x is the tangent's own gradient under g. Both are built of ops that
have gradients, so any higher order follows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops._core.gradients import Gradients, wanted
from tf_flowops._native.tf_internals import working_tapes

Function = Callable[..., Any]


class Positions(NamedTuple):
    """An input along each of whose axes an op is linear from one whole number to the next.

    Its slope is then exactly the difference of its results at those two numbers.
    """

    place: int  # among the inputs
    axes: int  # the last axis runs through this many components, once or several times
    # The op with a weight for each position, as (weights, *inputs). None weighs its output.
    weighted: Function | None = None


class SecondOrder:
    """The gradient of a gradient op, whose last input is g.

    Args:
        op, incoming: As its gradient hook gets them.
        places: For each of the op's results in turn, the name in its `want_*` attribute, and the
            place of the input whose gradient it is. An op with one result has no such attribute.
    """

    def __init__(self, op: tf.Operation, incoming: Sequence[Any], /, **places: int) -> None:
        # Copies, so that a tape tells apart inputs that are one tensor, or from another graph.
        self._inputs = [tf.identity(tensor) for tensor in op.inputs]
        self._wanted = wanted(op)
        self._places = places
        self._directions = {
            place: tf.convert_to_tensor(direction)
            for (name, place), direction in zip(places.items(), incoming, strict=True)
            if direction is not None and (len(places) == 1 or op.get_attr(f"want_{name}"))
        }

    def moves(self, name: str) -> bool:
        return self._places[name] in self._directions

    def by_kernels(self, function: Function, positions: Positions | None = None) -> Gradients:
        """For an op `function` that is linear in each input with a direction, but `positions`."""
        *inputs, gradient = self._inputs
        if not self._directions:
            return [None] * len(self._inputs)
        sources = self._sources(self._places.values())
        with working_tapes(), tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            terms = list(self._tangent_terms(function, inputs, positions))
            tangent = tf.cast(tf.add_n(terms), gradient.dtype)
        found = {**tape.gradient(tangent, sources, gradient), len(inputs): tangent}
        return [found.get(place) for place in range(len(self._inputs))]

    def by_formula(self, function: Function, outputs: int = 1) -> Gradients:
        """Differentiates `function` twice. For several outputs, as many last inputs are g."""
        inputs, gradients = self._inputs[:-outputs], self._inputs[-outputs:]
        if not self._directions:
            return [None] * len(self._inputs)
        moved = [inputs[place] for place in self._directions]
        sources = self._sources(range(len(self._inputs)))
        with working_tapes(), tf.GradientTape(watch_accessed_variables=False) as outer:
            outer.watch(sources)
            with tf.GradientTape(watch_accessed_variables=False) as inner:
                inner.watch(moved)
                results = tf.nest.flatten(function(*inputs))
            slopes = inner.gradient(results, moved, gradients)
        found = outer.gradient(slopes, sources, list(self._directions.values()))
        return [found.get(place) for place in range(len(self._inputs))]

    def _sources(self, places: Iterable[int]) -> dict[int, tf.Tensor]:
        return {place: self._inputs[place] for place in places if self._wanted[place]}

    def _tangent_terms(
        self, function: Function, inputs: list[tf.Tensor], positions: Positions | None
    ) -> Iterator[tf.Tensor]:
        directions = dict(self._directions)
        if positions and positions.place in directions:
            # In float32, since the difference of two rounded results would lose the slope.
            inputs, directions = tf.nest.map_structure(
                lambda tensor: tf.cast(tensor, tf.float32), (inputs, directions)
            )
            yield from _slope_terms(function, inputs, positions, directions.pop(positions.place))
        for place, direction in directions.items():
            yield function(*inputs[:place], direction, *inputs[place + 1 :])


def _slope_terms(
    function: Function, inputs: list[tf.Tensor], positions: Positions, direction: tf.Tensor
) -> Iterator[tf.Tensor]:
    place, axes, weighted = positions
    for axis, ends in enumerate(cell_ends(inputs[place], axes)):
        start, end = ([*inputs[:place], where, *inputs[place + 1 :]] for where in ends)
        weights = direction[..., axis::axes]
        if weighted:
            yield weighted(weights, *end) - weighted(weights, *start)
        else:
            yield weights * (function(*end) - function(*start))


def cell_ends(where: tf.Tensor, axes: int) -> list[list[tf.Tensor]]:
    """For each axis, the positions moved along it to the whole numbers before and after them."""
    count = where.shape[-1]
    components = (tf.range(tf.shape(where)[-1]) if count is None else np.arange(count)) % axes
    before = tf.floor(tf.stop_gradient(where))
    ends = before, before + 1
    return [[tf.where(components == axis, end, where) for end in ends] for axis in range(axes)]
