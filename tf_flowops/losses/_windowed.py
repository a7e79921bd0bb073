"""Photometric terms that compare the statistics of a window around each pixel.

A window is cut off at the frame's edges, so every pixel counts, at any size of frame.
"""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, integer
from tf_flowops.losses._terms import as_frame_pair, as_weights, spatial_axes

_FLAT = 1e-4  # of a frame's own variance. A window with less has no pattern to correlate.


def ssim(
    first: TensorLike, warped: TensorLike, mask: TensorLike | None = None, *, window: int = 7
) -> tf.Tensor:
    """The mean of mask · (1 - structural similarity), after Wang et al. (2004).

    It is 0 for equal frames, and at most 2. Values must be in [0, 1]. Each channel is compared by
    itself, in boxes of `window` pixels a side.
    """
    first, warped = as_frame_pair(first, warped)
    means, variances, covariance = _moments(first, warped, window)
    brightness = (2 * means[0] * means[1] + 0.01**2) / (means[0] ** 2 + means[1] ** 2 + 0.01**2)
    pattern = (2 * covariance + 0.03**2) / (variances[0] + variances[1] + 0.03**2)
    return tf.reduce_mean(as_weights(mask, first) * (1 - brightness * pattern))


def ncc(
    first: TensorLike, warped: TensorLike, mask: TensorLike | None = None, *, window: int = 9
) -> tf.Tensor:
    """The mean of mask · (1 - normalised cross-correlation) in boxes of `window` pixels a side.

    It is 0 for frames that differ only in gain and offset, on any scale, and at most 2. Two flat
    windows count as a match. Each channel is compared by itself.
    """
    first, warped = map(_standardised, as_frame_pair(first, warped))
    _, variances, covariance = _moments(first, warped, window)
    spreads = (variances[0] + _FLAT) * (variances[1] + _FLAT)
    correlation = (covariance + _FLAT) * tf.math.rsqrt(spreads)
    return tf.reduce_mean(as_weights(mask, first) * (1 - correlation))


def _standardised(image: tf.Tensor) -> tf.Tensor:
    axes = list(range(1, 1 + spatial_axes(image)))
    centred = image - tf.reduce_mean(image, axes, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axes, keepdims=True) + 1e-12)


def _moments(
    first: tf.Tensor, second: tf.Tensor, window: int
) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor]:
    """Both means, both variances and the covariance."""
    if integer("window", window, 3) % 2 == 0:
        raise ValueError(f"window must be odd, got {window}")
    means = [_box_means(frame, window) for frame in (first, second)]

    def variance(values: tf.Tensor, mean: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(_box_means(tf.square(values), window) - tf.square(mean))

    variances = list(map(variance, (first, second), means))
    # By way of the difference, so that rounding leaves equal frames a perfect match.
    mismatch = variance(first - second, means[0] - means[1])
    return means, variances, (variances[0] + variances[1] - mismatch) / 2


def _box_means(image: tf.Tensor, window: int) -> tf.Tensor:
    """Axis by axis, each as rows of an image whose channels are all the later axes."""
    shape = tf.shape(image)
    for axis in range(1, 1 + spatial_axes(image)):
        rows = [tf.reduce_prod(shape[:axis]), shape[axis], 1, tf.reduce_prod(shape[axis + 1 :])]
        pooled = tf.nn.avg_pool2d(tf.reshape(image, rows), (window, 1), 1, "SAME")
        image = tf.ensure_shape(tf.reshape(pooled, shape), image.shape)
    return image
