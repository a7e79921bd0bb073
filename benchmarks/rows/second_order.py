"""A gradient penalty. Its forward pass is an op's gradient, so both passes are of second order."""

from collections.abc import Iterator
from dataclasses import replace

import tensorflow as tf

from benchmarks.row import Function, Row
from benchmarks.rows import lookup, warp

_CASES = ("backward_warp frame:", "backward_warp features:", "CorrelationPyramid RAFT:")


def _gradients_of(row: Row, function: Function) -> Function:
    def gradients(*inputs: tf.Tensor) -> list[tf.Tensor]:
        sources = [inputs[index] for index in row.watched or range(len(inputs))]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = tf.nest.flatten(function(*inputs))
        # Those of half the sum of squares, so that the incoming gradient varies with the inputs.
        return list(map(tf.convert_to_tensor, tape.gradient(outputs, sources, outputs)))

    return gradients


def rows(gpu: bool) -> Iterator[Row]:
    for row in (*warp.rows(gpu), *lookup.rows(gpu)):
        if row.name.startswith(_CASES):
            yield replace(
                row,
                case=f"gradient penalty, {row.case}",
                function=_gradients_of(row, row.function),
                baselines={"reference": _gradients_of(row, row.baselines["reference"])},
                operations=3 * row.operations,
            )
