"""Deformable convolution as four gathers that unfold the image, and a matrix product."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, floats, integer, positions, sizes
from tf_flowops._core.convolution_window import Padding, Window, window
from tf_flowops.reference._precision import widen
from tf_flowops.reference._warp import locate


def deform_conv2d(
    image: TensorLike,
    offsets: TensorLike,
    kernel: TensorLike,
    mask: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    strides: Spatial = 1,
    padding: Padding = "valid",
    dilations: Spatial = 1,
    groups: int = 1,
) -> tf.Tensor:
    """`tf_flowops.deform_conv2d` in plain TensorFlow, which holds the whole unfolded image."""
    image, groups = floats("image", image), integer("groups", groups)
    dtype, steps = widen(image).dtype, window(strides, padding, dilations)
    offsets, kernel = positions("offsets", offsets, dtype), tf.cast(floats("kernel", kernel), dtype)
    batch, height, width, _ = sizes(image, 4)
    rows, columns, group_channels, filters = sizes(kernel, 4)
    y, x = _usual_places(steps, 0, height, rows), _usual_places(steps, 1, width, columns)
    taps, outputs = rows * columns, [batch, sizes(y, 2)[0], sizes(x, 2)[0]]
    offset_groups = sizes(offsets, 4)[3] // (2 * taps)

    # From here on the last axis runs over the taps, and within each over the offset groups.
    slot = tf.range(taps * offset_groups)
    tap, group = slot // offset_groups, slot % offset_groups
    given = group * taps + tap
    left, across = locate(
        tf.gather(x, tap % columns, axis=1), tf.gather(offsets, 2 * given, axis=3)
    )
    top, down = locate(
        tf.gather(y, tap // columns, axis=1)[:, None], tf.gather(offsets, 2 * given + 1, axis=3)
    )
    factor = 1 if mask is None else tf.gather(tf.cast(floats("mask", mask), dtype), given, axis=3)

    pixels = tf.reshape(widen(image), [-1, groups * group_channels // offset_groups])
    image_top = tf.range(batch)[:, None, None, None] * height
    corners = []
    for row, row_weight in ((top, 1 - down), (top + 1, down)):
        for column, column_weight in ((left, 1 - across), (left + 1, across)):
            near_row = tf.clip_by_value(row, 0, height - 1)
            near_column = tf.clip_by_value(column, 0, width - 1)
            inside = tf.cast(tf.equal(row, near_row) & tf.equal(column, near_column), dtype)
            index = ((image_top + near_row) * width + near_column) * offset_groups + group
            weight = factor * row_weight * column_weight * inside
            corners.append(tf.reshape(weight, [-1, 1]) * tf.gather(pixels, tf.reshape(index, [-1])))
    unfolded = tf.reshape(tf.add_n(corners), [-1, taps, groups * group_channels])

    depth = taps * group_channels
    parts = zip(tf.split(unfolded, groups, 2), tf.split(kernel, groups, 3), strict=True)
    products = [tf.reshape(a, [-1, depth]) @ tf.reshape(b, [depth, -1]) for a, b in parts]
    output = tf.reshape(tf.concat(products, 1), [*outputs, filters])
    if bias is not None:
        output += tf.cast(floats("bias", bias), dtype)
    return tf.cast(output, image.dtype)


def _usual_places(steps: Window, axis: int, size: Any, taps: Any) -> tf.Tensor:
    """[outputs, taps]: where an ordinary convolution reads along one axis."""
    stride, span = steps.strides[axis], (taps - 1) * steps.dilations[axis] + 1
    before = steps.padding_before[axis]
    outputs = (size + before + steps.padding_after[axis] - span) // stride + 1
    if steps.same:
        outputs = (size + stride - 1) // stride
        before = tf.maximum((outputs - 1) * stride + span - size, 0) // 2
    return (tf.range(outputs) * stride - before)[:, None] + tf.range(taps) * steps.dilations[axis]
