"""Augmentation that keeps the flow true."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import (
    BRIGHTEST,
    as_frames,
    as_xy,
    check_same_pixels,
    known_flow,
    luminance,
    pixel_grid,
    pixel_weights,
    size_of,
)
from tf_flowops.data._random import Draws, as_seed
from tf_flowops.data._readers import origins
from tf_flowops.data._stream import Stream
from tf_flowops.functional import sample


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A random crop with flips, zoom, rotation and changes of colour.

    Attributes:
        size: the crop's (height, width). Frames that are too small for it are enlarged.
        zoom: the least and greatest magnification.
        stretch: the greatest factor between the two axes' magnifications.
        rotation: the greatest angle, in degrees.
        flip: the probabilities of a (vertical, horizontal) flip.
        relative: the greatest extra shift, zoom and turn of the second frame, as a share of the
            crop's size.
        colour: the greatest change of brightness, contrast, saturation and tint, as a share.
        asymmetric: the probability that the frames' colours change differently.
        erase: the probability of blanking up to two boxes of the second frame, as occlusions.
        stereo: the frames are a rectified left and right view. Their rows stay aligned and the
            disparity keeps its sign, so there is no rotation, horizontal flip or `relative`.

    Unlabelled pairs skip `asymmetric` and `erase`, since their loss compares the frames.
    """

    size: tuple[int, int]
    _: dataclasses.KW_ONLY
    zoom: tuple[float, float] = (0.8, 1.6)
    stretch: float = 1.15
    rotation: float = 5.0
    flip: tuple[float, float] = (0.1, 0.5)
    relative: float = 0.01
    colour: float = 0.4
    asymmetric: float = 0.2
    erase: float = 0.5
    stereo: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.size, int) or len(self.size) != 2 or min(self.size) < 1:
            raise ValueError(f"size must be (height, width), both positive, got {self.size}")
        if not 0 < self.zoom[0] <= self.zoom[1]:
            raise ValueError(f"zoom must be (least, greatest), both positive, got {self.zoom}")
        if self.stretch < 1:
            raise ValueError(f"stretch is a factor of at least 1, got {self.stretch}")
        for name in ("relative", "colour"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be from 0 to below 1, got {getattr(self, name)}")

    def __call__(self, example: tuple[Any, ...], seed: TensorLike) -> tuple[Any, ...]:
        """Augments one unbatched example. The result depends only on it and on `seed`."""
        (first, second), *labels = example
        first, second = as_frames(first, "first"), as_frames(second, "second")
        check_same_pixels(first=first, second=second)
        if first.shape.rank != 3:
            raise ValueError(
                f"augment before batching: frames must be [H, W, 3], got {first.shape}"
            )
        _refuse_0_to_255(first, second)
        draws = Draws(as_seed(seed), 1, 64)
        views = self._views(draws, first)
        crops = tf.concat([views[0].crop(first), views[1].crop(second)], axis=0)
        crops = self._recolour(draws, crops, may_differ=bool(labels))
        if not labels:
            return ((crops[0], crops[1]),)
        flow, known = known_flow(*labels)
        known = pixel_weights(known, labels[1] if labels[1:] else None)
        check_same_pixels(first=first, flow=flow)
        return (crops[0], self._erase(draws, crops[1])), *_flow_between(*views, flow, known)

    def _views(self, draws: Draws, frame: tf.Tensor) -> tuple["_View", "_View"]:
        half_crop = (as_xy(self.size) - 1) / 2
        half_frame = (as_xy(size_of(frame)) - 1) / 2
        stretch = draws.log_uniform(1 / self.stretch, self.stretch) ** [0.5, -0.5]
        flip = (self.flip[0], 0.0) if self.stereo else self.flip
        mirror = 1 - 2 * draws.chance(tf.constant(flip[::-1], tf.float32), [2])[0]
        step = mirror * stretch / draws.log_uniform(*self.zoom)
        angle = draws.uniform(-1.0, 1.0)[0] * math.radians(0 if self.stereo else self.rotation)
        corners = _rotate(step * half_crop * [[1, 1], [1, -1]], angle)
        reach = tf.reduce_max(tf.abs(corners), axis=0)
        fit = tf.reduce_min(tf.where(reach > half_frame, half_frame / reach, 1.0))
        slack = 2 * tf.maximum(half_frame - fit * reach, 0.0)
        # A whole offset keeps a plain crop free of interpolation.
        shift = tf.minimum(tf.floor(draws.uniform(0.0, slack + 1, [2])[0]), slack)
        first = _View(self.size, fit * reach + shift, fit * step, angle)
        if self.stereo:
            return first, first
        change = draws.uniform(-self.relative, self.relative, [4])[0]
        second = _View(
            self.size,
            first.centre + 2 * half_crop * first.step * change[:2],
            first.step * (1 + change[2]),
            angle + change[3],
        )
        return first, second

    def _recolour(self, draws: Draws, frames: tf.Tensor, may_differ: bool) -> tf.Tensor:
        changes = draws.uniform(-self.colour, self.colour, [2, 1, 1, 6])[0]
        differ = draws.chance(self.asymmetric if may_differ else 0.0) > 0
        changes = tf.where(differ, changes, changes[:1])
        brightness, contrast, saturation, tint = tf.split(changes, [1, 1, 1, 3], axis=-1)
        grey = luminance(frames)
        frames += saturation * (frames - grey)
        frames += contrast * (frames - tf.reduce_mean(grey))
        return tf.clip_by_value(frames * (1 + brightness) * (1 + tint / 2), 0.0, 1.0)

    def _erase(self, draws: Draws, frame: tf.Tensor) -> tf.Tensor:
        centres = draws.uniform(0.0, 1.0, [2, 1, 1, 2])[0] * self.size[::-1]
        reach = draws.uniform(0.06, 0.13, [2, 1, 1, 2])[0] * min(self.size)
        used = draws.uniform(0.0, 1.0) < [self.erase, self.erase / 2]
        reach = tf.where(used[:, None, None, None], reach, 0.0)
        boxes = tf.reduce_all(tf.abs(pixel_grid(*self.size) - centres) < reach, axis=-1)
        return tf.where(tf.reduce_any(boxes, 0)[..., None], tf.reduce_mean(frame, [0, 1]), frame)


def augment(
    dataset: tf.data.Dataset, size: tuple[int, int], *, seed: int | None = None, **options: Any
) -> tf.data.Dataset:
    """Applies `Augmentation(size, **options)` to an unbatched data set, anew on every pass.

    `stereo` defaults to True for a data set that comes straight from stereo readers.
    """
    is_stereo = dataset in origins and Stream(dataset).is_stereo
    augmentation = Augmentation(size, **{"stereo": is_stereo, **options})
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    apply = tf.autograph.experimental.do_not_convert(augmentation.__call__)
    return tf.data.Dataset.zip(dataset, seeds).map(apply, num_parallel_calls=tf.data.AUTOTUNE)


@dataclasses.dataclass(frozen=True)
class _View:
    """A crop's place in its frame: its centre, the (x, y) step of its pixels, and its angle."""

    size: tuple[int, int]
    centre: tf.Tensor
    step: tf.Tensor
    angle: tf.Tensor

    def offsets(self) -> tf.Tensor:
        """Each pixel of the crop, from its centre."""
        return pixel_grid(*self.size) - [(self.size[1] - 1) / 2, (self.size[0] - 1) / 2]

    def sources(self) -> tf.Tensor:
        """Where each pixel of the crop lies in the frame."""
        return self.centre + _rotate(self.offsets() * self.step, self.angle)

    def crop(self, image: tf.Tensor) -> tf.Tensor:
        return sample(image[None], self.sources()[None], border="clamp")


def _refuse_0_to_255(*frames: tf.Tensor) -> None:
    """Such frames would come out pure white."""
    problem = "frames must hold floats in [0, 1], so divide 8-bit values by 255. The greatest is"
    brightest = tf.maximum(*map(tf.reduce_max, frames))
    if tf.is_symbolic_tensor(brightest):
        tf.debugging.Assert(brightest <= BRIGHTEST, [problem, brightest])
    elif brightest > BRIGHTEST:
        raise ValueError(f"{problem} {brightest:g}")


def _flow_between(
    first: _View, second: _View, flow: tf.Tensor, known: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The flow from one crop to the other, and its mask or weights, given those of the frames."""
    sources, valid = first.sources(), known
    weights = tf.cast(known, tf.float32)[..., None]
    # Known where the nearest pixel is, and blended from known pixels only.
    nearest = sample(weights[None], tf.round(sources)[None])[0]
    known, weights = nearest > 0, tf.sign(weights)
    flow, share = tf.split(first.crop(tf.concat([flow, weights], axis=-1))[0], [2, 1], axis=-1)
    flow = _rotate(tf.math.divide_no_nan(flow, share), -second.angle) / second.step
    if second is not first:  # which would only add rounding to a flow of exactly 0
        flow += _rotate(sources - second.centre, -second.angle) / second.step - first.offsets()
    return tf.where(known, flow, 0.0), tf.cast(nearest[..., 0], valid.dtype)


def _rotate(points: tf.Tensor, angle: tf.Tensor) -> tf.Tensor:
    return tf.cos(angle) * points + tf.sin(angle) * points[..., ::-1] * [-1, 1]
