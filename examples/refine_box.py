"""Refines a box by gradient ascent on its corners, as IoU-Net does (Jiang et al. 2018).

IoU-Net climbs an overlap that a trained head predicts from the pooled features. Here the score is
how well they match those of the object in an earlier frame, which needs no training.
"""

from typing import TypeAlias

import tensorflow as tf

import tf_flowops

STRIDE = 4  # image pixels to one pixel of the feature map
EARLIER_BOX = (20.0, 24.0, 84.0, 72.0)  # (x1, y1, x2, y2) in the image
TRUE_BOX = (58.0, 41.0, 138.0, 101.0)
ROUGH_BOX = (46.0, 50.0, 124.0, 114.0)

Corners: TypeAlias = tuple[float, ...] | tf.Tensor


def feature_map(box: Corners) -> tf.Tensor:
    """Stands in for a network: each of four channels responds to one quarter of the object."""
    pixels = tf.stack(tf.meshgrid(tf.range(48.0), tf.range(36.0)), -1) * STRIDE
    near, far = tf.constant(box[:2]), tf.constant(box[2:])
    within = ((pixels - near) / (far - near))[:, :, None]
    quarters = tf.constant([[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]])
    return tf.exp(-10 * tf.reduce_sum((within - quarters) ** 2, -1))[None]


def pool(features: tf.Tensor, box: Corners) -> tf.Tensor:
    rois = tf.concat([[0.0], box], 0)[None]
    return tf_flowops.prroi_pool(features, rois, output_size=5, spatial_scale=1 / STRIDE)


def refine(features: tf.Tensor, template: tf.Tensor, box: Corners, steps: int = 60) -> tf.Tensor:
    corners = tf.constant(box)
    for _ in range(steps):
        with tf.GradientTape() as tape:
            tape.watch(corners)
            score = -tf.reduce_mean((pool(features, corners) - template) ** 2)
        size = tf.tile(corners[2:] - corners[:2], [2])
        corners += size**2 * tape.gradient(score, corners)  # a step in units of the box's size
    return corners


def overlap(first: Corners, second: Corners) -> float:
    """Intersection over union."""
    common = tf.minimum(first[2:], second[2:]) - tf.maximum(first[:2], second[:2])
    intersection = tf.reduce_prod(tf.maximum(common, 0))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return float(intersection / (areas - intersection))


def main() -> None:
    template = pool(feature_map(EARLIER_BOX), EARLIER_BOX)
    refined = refine(feature_map(TRUE_BOX), template, ROUGH_BOX)
    print(f"IoU before: {overlap(ROUGH_BOX, TRUE_BOX):.3f}")
    print(f"IoU after: {overlap(refined, TRUE_BOX):.3f}")


if __name__ == "__main__":
    main()
