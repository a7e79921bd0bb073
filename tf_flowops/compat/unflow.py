"""The ops of UnFlow (Meister, Hur and Roth 2018). Only `correlation` is channels-first.

Images are [N, H, W, C], and flows [N, H, W, 2] as (dx, dy) in pixels.
"""

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import TensorLike
from tf_flowops.compat._flownet import padded_correlation
from tf_flowops.compat._layout import to_nchw, to_nhwc


def correlation(
    first: TensorLike,
    second: TensorLike,
    *,
    kernel_size: int = 1,
    max_displacement: int = 20,
    pad: int = 20,
    stride_1: int = 1,
    stride_2: int = 2,
    name: str | None = None,
) -> tf.Tensor:
    """FlowNetC's cost volume [N, D * D, Ho, Wo] of two maps [N, C, H, W]."""
    with tf.name_scope(name or "correlation"):
        maps = to_nhwc("first", first), to_nhwc("second", second)
        return to_nchw(
            padded_correlation(*maps, kernel_size, max_displacement, pad, stride_1, stride_2)
        )


def backward_warp(images: TensorLike, flows: TensorLike, name: str | None = None) -> tf.Tensor:
    """The warp with zeros outside the image. Unlike UnFlow's, it has an image gradient."""
    with tf.name_scope(name or "backward_warp"):
        return functional.backward_warp(images, flows, border="zero")


def image_warp(im: TensorLike, flow: TensorLike, name: str | None = None) -> tf.Tensor:
    """The warp that repeats the edge, which UnFlow's losses use."""
    with tf.name_scope(name or "image_warp"):
        return functional.backward_warp(im, flow, border="clamp")


def forward_warp(flows: TensorLike, name: str | None = None) -> tf.Tensor:
    """The density [N, H, W, 1] of where pixels land."""
    with tf.name_scope(name or "forward_warp"):
        return functional.forward_warp(flows)


def downsample(images: TensorLike, scale: int = 2, name: str | None = None) -> tf.Tensor:
    """Block means. Unlike UnFlow's, they have a gradient."""
    with tf.name_scope(name or "downsample"):
        return functional.downsample(images, scale)
