"""UnFlow's bidirectional loss: the terms under their masks, and their sum over predictions."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, as_frames, check_same_pixels, size_of
from tf_flowops._core.registry import register
from tf_flowops.functional import backward_warp, forward_warp
from tf_flowops.geometry import in_frame, occluded_by_consistency, resize_image
from tf_flowops.losses import _terms, _windowed
from tf_flowops.losses._base import FlowLoss, as_predictions

_TERMS = (
    "photometric",
    "census",
    "gradient",
    "smoothness_1",
    "smoothness_2",
    "edge_aware_1",
    "edge_aware_2",
    "consistency",
    "occlusion",
    "symmetry",
)
_KNOWN_TERMS = (*_TERMS, "ssim", "ncc")
_USUAL_TERMS = {"census": 1.0, "smoothness_2": 3.0}
_OCCLUSION_TERMS = {"consistency": 0.2, "occlusion": 12.4}
# On the scale of `forward_warp`, where an undisturbed pixel reads 2π.
_DISOCCLUDED_BELOW = 0.8


def unflow_terms(
    first: TensorLike,
    second: TensorLike,
    forward: TensorLike,
    backward: TensorLike,
    *,
    terms: Collection[str] = _TERMS,
    occlusion: str | None = None,
    border_mask: TensorLike | None = None,
    census_radius: int | tf.Tensor = 1,
    max_census_radius: int = 3,
) -> dict[str, tf.Tensor]:
    """UnFlow's terms at one resolution, each as the sum of both directions.

    Args:
        first, second: RGB frames [N, H, W, 3] in [0, 1].
        forward, backward: the flows between them, [N, H, W, 2].
        terms: the names to compute. "photometric", "census", "gradient" and "consistency" count
            visible pixels only. "smoothness_1", "smoothness_2", "edge_aware_1" and "edge_aware_2"
            are named by their order. "occlusion" is a price on hidden pixels, and "symmetry" on
            those hidden but not disoccluded or the reverse; neither has a gradient. "ssim" and
            "ncc" count visible pixels too, and are computed only when named.
        occlusion: hides pixels that fail the forward-backward check ("fb"), or on which little of
            the other frame lands ("disocc").
        border_mask: the pixels that count, in place of those whose target is in the frame.
        census_radius, max_census_radius: the `radius` and `max_radius` of `census`.
    """
    _check_options(terms, occlusion)
    first, second = as_frames(first, "first"), as_frames(second, "second")
    forward, backward = as_flow(forward, "forward"), as_flow(backward, "backward")
    check_same_pixels(first=first, second=second, forward=forward, backward=backward)
    # Both directions as one batch, whose mean is half the sum of theirs.
    image, other = tf.concat([first, second], 0), tf.concat([second, first], 0)
    flow, reverse = tf.concat([forward, backward], 0), tf.concat([backward, forward], 0)

    def disoccluded() -> tf.Tensor:
        return tf.cast(forward_warp(reverse) < _DISOCCLUDED_BELOW, tf.float32)

    if border_mask is None:
        visible = _terms.as_weights(in_frame(flow), flow)
    else:
        visible = tf.tile(_terms.as_weights(border_mask, forward), [2, 1, 1, 1])
    if occlusion == "fb":
        visible *= _terms.as_weights(~occluded_by_consistency(flow, reverse), flow)
    elif occlusion == "disocc":
        visible *= 1 - disoccluded()
    warped = backward_warp(other, flow, border="clamp")
    formulas: dict[str, Callable[[], tf.Tensor]] = {
        "photometric": lambda: _terms.photometric(image, warped, visible),
        "census": lambda: _terms.census(
            image, warped, visible, radius=census_radius, max_radius=max_census_radius
        ),
        "gradient": lambda: _terms.gradient(image, warped, visible),
        "ssim": lambda: _windowed.ssim(image, warped, visible),
        "ncc": lambda: _windowed.ncc(image, warped, visible),
        "smoothness_1": lambda: _terms.smoothness(flow, order=1),
        "smoothness_2": lambda: _terms.smoothness(flow, order=2),
        "edge_aware_1": lambda: _terms.edge_aware_smoothness(flow, image, order=1),
        "edge_aware_2": lambda: _terms.edge_aware_smoothness(flow, image, order=2),
        "consistency": lambda: _terms.consistency(flow, reverse, visible),
        "occlusion": lambda: _terms.charbonnier(1 - visible),
        "symmetry": lambda: _terms.charbonnier(1 - visible - disoccluded()),
    }
    return {name: 2 * formulas[name]() for name in terms}


@register
class Unsupervised(FlowLoss):
    """UnFlow's loss, called as `loss((first, second), (forward, backward))`.

    `forward` holds the predictions from `first` to `second`, and `backward` those the other way.
    Each is a list that ends with the final flow. A prediction spans the whole frame, is measured
    in its own pixels, and is judged on frames resized to it. The defaults are UnFlow's.

    Args:
        terms: a weight for each wanted term of `unflow_terms`. The default is
            `{"census": 1.0, "smoothness_2": 3.0}`. With `occlusion` it also has
            `{"consistency": 0.2, "occlusion": 12.4}`, or hiding every pixel would score best.
        occlusion: None, "fb" or "disocc", as in `unflow_terms`.
        border: the margin to ignore, as a share of the frame's shorter side. With None, pixels
            whose target leaves the frame are ignored instead.
        level_weights, census_radii: one for each resolution, from coarse to fine. The last
            belongs to the final prediction, and the first also to any coarser level.
        gamma: the factor per step back among predictions of one resolution, such as RAFT's.
    """

    needs_labels = False

    def __init__(
        self,
        terms: Mapping[str, float] | None = None,
        *,
        occlusion: str | None = None,
        border: float | None = 0.1,
        level_weights: Sequence[float] = (1.1, 3.4, 3.9, 4.35, 12.7),
        census_radii: Sequence[int] = (1, 1, 2, 2, 3),
        gamma: float = 0.8,
        name: str | None = None,
    ) -> None:
        usual = _USUAL_TERMS | (_OCCLUSION_TERMS if occlusion else {})
        terms = usual if terms is None else dict(terms)
        _check_options(terms, occlusion)
        if border is not None and not 0 <= border < 0.5:
            raise ValueError(f"border must be None, or from 0 to below 0.5, got {border}")
        if not level_weights or not census_radii:
            raise ValueError("level_weights and census_radii must each hold at least one value")
        super().__init__(
            name,
            terms=terms,
            occlusion=occlusion,
            border=border,
            level_weights=tuple(map(float, level_weights)),
            census_radii=tuple(census_radii),
            gamma=gamma,
        )

    def call(self, y_true: Any, y_pred: Any, valid: None = None) -> tf.Tensor:
        pairs = all(isinstance(y, list | tuple) and len(y) == 2 for y in (y_true, y_pred))
        if not pairs or valid is not None:
            raise ValueError("Unsupervised is called as loss((first, second), (forward, backward))")
        first, second = as_frames(y_true[0], "first"), as_frames(y_true[1], "second")
        check_same_pixels(first=first, second=second)
        forwards, backwards = map(as_predictions, y_pred)
        if len(forwards) != len(backwards):
            raise ValueError(f"got {len(forwards)} forward but {len(backwards)} backward flows")
        border_mask = None if self.border is None else _border_mask(first, self.border)
        total = 0.0
        places = _places(forwards)
        for forward, backward, (level, steps) in zip(forwards, backwards, places, strict=True):
            size = size_of(forward)
            terms = unflow_terms(
                resize_image(first, size),
                resize_image(second, size),
                forward,
                backward,
                terms=self.terms,
                occlusion=self.occlusion,
                border_mask=None if border_mask is None else resize_image(border_mask, size),
                census_radius=_from_end(self.census_radii, level),
                max_census_radius=max(self.census_radii),
            )
            weight = _from_end(self.level_weights, level) * self.gamma ** tf.cast(steps, tf.float32)
            total += weight * sum(self.terms[name] * value for name, value in terms.items())
        return total


def _check_options(terms: Collection[str], occlusion: str | None) -> None:
    if not terms or not set(terms) <= set(_KNOWN_TERMS):
        raise ValueError(f"terms must be some of {', '.join(_KNOWN_TERMS)}, got {list(terms)}")
    if occlusion not in (None, "fb", "disocc"):
        raise ValueError(f"occlusion must be None, 'fb' or 'disocc', got {occlusion!r}")


def _border_mask(frames: tf.Tensor, share: float) -> tf.Tensor:
    shorter = tf.cast(tf.minimum(*size_of(frames)), tf.float32)
    # Less a trifle, since float32 may round a whole product up.
    margin = tf.cast(tf.math.ceil(share * shorter - 1e-3), tf.int32)
    return tf.ones_like(frames[..., :1]) * _terms.interior(frames, margin, margin)


def _places(flows: list[tf.Tensor]) -> list[tuple[Any, Any]]:
    """How many resolutions follow each flow, and how many flows of its own resolution.

    These are ints, or tensors where tracing does not know the sizes.
    """
    areas = [height * width for height, width in map(size_of, flows)]
    places: list[tuple[Any, Any]] = [(0, 0)]
    for later, earlier in itertools.pairwise(reversed(areas)):
        same = later == earlier
        same = tf.cast(same, tf.int32) if tf.is_tensor(same) else int(same)
        level, steps = places[-1]
        places.append((level + 1 - same, (steps + 1) * same))
    return places[::-1]


def _from_end(values: Sequence[Any], steps: int | tf.Tensor) -> Any:
    if tf.is_tensor(steps):
        return tf.gather(values, tf.maximum(len(values) - 1 - steps, 0))
    return values[max(len(values) - 1 - steps, 0)]
