"""The flow and warping ops of TensorFlow Addons."""

from typing import Any

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import (
    TensorLike,
    choice,
    floats,
    integer,
    positions,
    sizes,
    wide_type,
)
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.fields import as_xy, pixel_grid, size_of
from tf_flowops._core.registry import register
from tf_flowops.compat._flownet import padded_correlation
from tf_flowops.compat._layout import to_nchw, to_nhwc
from tf_flowops.compat._projective import Images, project, rows_for
from tf_flowops.compat._spline import along_the_edges, spline
from tf_flowops.layers import OpLayer


@tf.function(autograph=False)
def dense_image_warp(image: TensorLike, flow: TensorLike, name: str | None = None) -> tf.Tensor:
    """Reads `image` [N, H, W, C] at each pixel minus its `flow`, (dy, dx). The edge repeats."""
    with tf.name_scope(name or "dense_image_warp"):
        image = _image("image", image)
        flow = positions("flow", flow, wide_type(image))
        return functional.backward_warp(image, -flow[..., ::-1], border="clamp")


@tf.function(autograph=False)
def interpolate_bilinear(
    grid: TensorLike, query_points: TensorLike, indexing: str = "ij", name: str | None = None
) -> tf.Tensor:
    """Reads `grid` [N, H, W, C] at `query_points` [N, Q, 2], or [1, Q, 2] for all images alike.

    A point is (y, x) if `indexing` is `"ij"`, and (x, y) if it is `"xy"`. The edge repeats.
    """
    with tf.name_scope(name or "interpolate_bilinear"):
        grid = _image("grid", grid)
        points = coordinates("query_points", query_points, grid, wide_type(grid))
        if not any(points.shape.is_compatible_with([n, None, 2]) for n in (1, grid.shape[0])):
            raise ValueError(
                f"query_points must have shape [N, Q, 2] or [1, Q, 2] for a grid of shape "
                f"{grid.shape}, got {points.shape}"
            )
        if choice("indexing", indexing, ("ij", "xy")) == "ij":
            points = points[..., ::-1]
        points = tf.ensure_shape(points, [None, None, 2])
        for_each_image = tf.broadcast_to(points, [sizes(grid, 4)[0], sizes(points, 3)[1], 2])
        return functional.sample(grid, for_each_image, border="clamp")


def resampler(data: TensorLike, warp: TensorLike, name: str | None = None) -> tf.Tensor:
    """Reads `data` [N, H, W, C] at the (x, y) positions `warp` [N, ..., 2], with zeros outside."""
    with tf.name_scope(name or "resampler"):
        return functional.sample(_image("data", data), warp, border="zero")


def transform(
    images: TensorLike,
    transforms: TensorLike,
    interpolation: str = "nearest",
    fill_mode: str = "constant",
    output_shape: TensorLike | None = None,
    name: str | None = None,
    fill_value: TensorLike = 0.0,
) -> tf.Tensor:
    """Applies projective transforms, with gradients for them as well as for the images.

    Args:
        images: [N, H, W, C], [H, W, C] or [H, W], of floats or integers.
        transforms: [8] or [N, 8], the first numbers of 3×3 matrices whose last is 1. They take
            (x, y, 1) from the output to the input.
        interpolation: `"nearest"` or `"bilinear"`.
        fill_mode: What lies outside: `"constant"`, `"reflect"`, `"wrap"` or `"nearest"`.
        output_shape: (height, width), by default the images' own.
        name: The name scope.
        fill_value: The constant.
    """
    with tf.name_scope(name or "transform"):
        given = Images("images", images)
        numbers = tf.unstack(rows_for("transforms", transforms, [8], given), axis=1)
        return project(given, numbers, interpolation, fill_mode, fill_value, output_shape)


def rotate(
    images: TensorLike,
    angles: TensorLike,
    interpolation: str = "nearest",
    fill_mode: str = "constant",
    name: str | None = None,
    fill_value: TensorLike = 0.0,
) -> tf.Tensor:
    """`transform` that turns images anticlockwise about their centre, by radians [] or [N]."""
    with tf.name_scope(name or "rotate"):
        given = Images("images", images)
        angles = rows_for("angles", angles, [], given)
        cos, sin = tf.cos(angles), tf.sin(angles)
        right, bottom = tf.unstack(as_xy(size_of(given.batch)) - 1)
        x, y = right - (cos * right - sin * bottom), bottom - (sin * right + cos * bottom)
        numbers = [cos, -sin, x / 2, sin, cos, y / 2, 0, 0]
        return project(given, numbers, interpolation, fill_mode, fill_value)


def translate(
    images: TensorLike,
    translations: TensorLike,
    interpolation: str = "nearest",
    fill_mode: str = "constant",
    name: str | None = None,
    fill_value: TensorLike = 0.0,
) -> tf.Tensor:
    """`transform` that moves images by (dx, dy), given as [2] or [N, 2]."""
    with tf.name_scope(name or "translate"):
        given = Images("images", images)
        dx, dy = tf.unstack(rows_for("translations", translations, [2], given), axis=1)
        return project(given, [1, 0, -dx, 0, 1, -dy, 0, 0], interpolation, fill_mode, fill_value)


def sparse_image_warp(
    image: TensorLike,
    source_control_point_locations: TensorLike,
    dest_control_point_locations: TensorLike,
    interpolation_order: int = 2,
    regularization_weight: float = 0.0,
    num_boundary_points: int = 0,
    name: str | None = "sparse_image_warp",
) -> tuple[tf.Tensor, tf.Tensor]:
    """Moves control points of an image, and all between them along a polyharmonic spline.

    Args:
        image: [N, H, W, C], [H, W, C] or [H, W].
        source_control_point_locations: [N, P, 2], as (y, x).
        dest_control_point_locations: Where those go. They must differ, and not all lie on a line.
        interpolation_order: 2 is the thin-plate spline.
        regularization_weight: Above 0, the spline is smoother and misses the points a little.
        num_boundary_points: 1 pins the corners, 2 the middle of each edge too, and so on.
        name: The name scope.

    Returns:
        The warped image, and the flow [N, H, W, 2] that `dense_image_warp` takes for it.
    """
    with tf.name_scope(name or "sparse_image_warp"):
        given = Images("image", floats("image", image))
        count, height, width, _ = sizes(given.batch, 4)
        source = positions("source locations", source_control_point_locations, tf.float64)
        points = positions("dest locations", dest_control_point_locations, tf.float64)
        shapes = ([n, None, 2] for n in (1, given.batch.shape[0]))
        if not source.shape.is_compatible_with(points.shape) or not any(
            map(points.shape.is_compatible_with, shapes)
        ):
            raise ValueError(
                "the control points' locations must both have shape [N, P, 2] for an image of "
                f"shape {given.batch.shape}, got {source.shape} and {points.shape}"
            )
        moves = points - source
        if integer("num_boundary_points", num_boundary_points, 0, 256):
            pinned = along_the_edges(height, width, num_boundary_points)
            pinned = tf.tile(pinned[None], [tf.shape(points)[0], 1, 1])
            points, moves = tf.concat([points, pinned], 1), tf.concat([moves, 0 * pinned], 1)
        pixels = tf.cast(tf.reshape(pixel_grid(height, width)[..., ::-1], [-1, 2]), tf.float64)
        order = integer("interpolation_order", interpolation_order)
        flow = spline(points, moves, pixels, order, regularization_weight)
        flow = tf.cast(tf.reshape(flow, [-1, height, width, 2]), wide_type(given.batch))
        flow = tf.broadcast_to(flow, [count, height, width, 2])
        return given.restored(dense_image_warp.python_function(given.batch, flow)), flow


def _image(name: str, value: TensorLike) -> tf.Tensor:
    tensor = floats(name, value)
    if tensor.shape.rank not in (4, None):
        raise ValueError(f"{name} must have shape [N, H, W, C], got {tensor.shape.as_list()}")
    return tensor if tensor.shape.rank else tf.ensure_shape(tensor, [None] * 4)


def _correlation_cost(
    input_a: tf.Tensor, input_b: tf.Tensor, data_format: str, **attributes: int
) -> tf.Tensor:
    if data_format == "channels_last":
        return padded_correlation(input_a, input_b, **attributes)
    maps = to_nhwc("input_a", input_a), to_nhwc("input_b", input_b)
    return to_nchw(padded_correlation(*maps, **attributes))


@register
class CorrelationCost(OpLayer):
    """FlowNetC's cost volume of `[input_a, input_b]`, in the layout of the inputs."""

    function = _correlation_cost
    input_names = feature_names = ("input_a", "input_b")
    channel_axes = 0  # the function itself follows `data_format`

    def __init__(
        self,
        kernel_size: int,
        max_displacement: int,
        stride_1: int,
        stride_2: int,
        pad: int,
        data_format: str,
        **kwargs: Any,
    ) -> None:
        options = {
            "kernel_size": kernel_size,
            "max_displacement": max_displacement,
            "stride_1": stride_1,
            "stride_2": stride_2,
            "pad": pad,
            "data_format": data_format,
        }
        choice("data_format", data_format, ("channels_last", "channels_first"))
        super().__init__(options, data_format=data_format, **kwargs)

    def prepared(self, name: str, tensor: tf.Tensor) -> tf.Tensor:
        return self.cast_features(tensor)
