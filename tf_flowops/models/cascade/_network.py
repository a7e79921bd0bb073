"""Cascade."""

import dataclasses
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import tensorflow as tf

from tf_flowops import functional, losses
from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import Extent, as_frames, size_of
from tf_flowops._core.registry import register
from tf_flowops.losses import Prediction
from tf_flowops.models._base import FRAMES_SHAPE, BuiltModel
from tf_flowops.models._framing import Framing, read_at, stack_frames
from tf_flowops.models._pruned_layers import places
from tf_flowops.models.cascade._design import CascadeDesign
from tf_flowops.models.cascade._effort import FINE, USUAL_ITERATIONS, Effort, checked_iterations
from tf_flowops.models.cascade._encoder import Encoder, Residual, standardised
from tf_flowops.models.cascade._level import Level
from tf_flowops.models.cascade._parts import FINE_CELL, layer
from tf_flowops.models.cascade._polish import Polish, grey

_CELL = 8  # the pixels to a side of a cell at depth 0
_LEAST_MOTION = 0.1  # in a level's cells

# Each prediction of a call, with the pixels to a side of its cells.
_Trail = list[tuple[Prediction, int]]


@register
class Cascade(BuiltModel):
    """A coarse-to-fine network whose one recurrent unit serves every level from 1/8 up.

    Larger frames get more levels, so it follows large motion at any size. It also tells the error
    to expect at each pixel. The shared unit is RAPIDFlow's idea (Morimitsu et al., 2024), and the
    lookup and upsampling are RAFT's (Teed and Deng, 2020).

    Args:
        iterations: the effort, unless a call says otherwise. At 12 each level gets the design's
            `updates`. Fewer scale those counts, rounding up. More add updates from 1/16 up, and
            values past 24 count as 24.
        design: the sizes of its parts, as a `CascadeDesign` or a dict of some of its fields.
    """

    safe_in_half = True
    default_loss = losses.Mixture
    default_recipe = MappingProxyType(
        {"optimizer": "muon", "learning_rate": 2e-3, "weight_decay": 0.05, "size": (384, 512)}
    )

    def __init__(
        self,
        *,
        iterations: int = USUAL_ITERATIONS,
        design: CascadeDesign | Mapping[str, Any] = CascadeDesign(),  # noqa: B008
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.iterations, dtype = checked_iterations(iterations), self.dtype_policy
        self.design = design = (
            design if isinstance(design, CascadeDesign) else CascadeDesign(**design)
        )
        fine, middle, coarse = design.channels
        self.feature_encoder = Encoder(design, dtype)
        self.coarse_level = Level(*design.unit(2), factor=2, dtype=dtype)
        self.to_fine_state = layer(middle, fine, 1, gain=0.7, dtype=dtype)
        self.fine_level = Level(*design.unit(0), factor=FINE_CELL, dtype=dtype)
        self.middle_level = None if design.shared else Level(*design.unit(1), factor=2, dtype=dtype)
        self.to_middle_state = (
            None if middle == coarse else layer(coarse, middle, 1, gain=0.7, dtype=dtype)
        )
        self.polish = Polish(fine, design.polishes, dtype) if design.polishes else None
        self.build(FRAMES_SHAPE)

    def get_config(self) -> dict[str, Any]:
        design = dataclasses.asdict(self.design)
        return {**super().get_config(), "iterations": self.iterations, "design": design}

    def redesigned(self, design: CascadeDesign | Mapping[str, Any]) -> "Cascade":
        """A Cascade of another design to train on, which keeps every weight that fits.

        A new unit at 1/8 starts as the shared one, and a new block changes almost nothing.
        """
        other = Cascade(iterations=self.iterations, design=design, dtype=self.dtype_policy)
        own = {path: place.layer for path, place in places(self)}
        for path, (*_, new) in places(other):
            old = own.get(path) or own.get(path.replace("middle_level", "coarse_level"))
            if isinstance(new, Residual) and old is None:
                new.quieten()
            elif hasattr(new, "kernel") and old and old.kernel.shape == new.kernel.shape:
                new.set_weights(old.get_weights())
        return other

    def call(  # type: ignore[override]
        self,
        inputs: Any,
        iterations: int | None = None,
        initial_flow: TensorLike | None = None,
        training: bool = False,
        uncertainty: bool = False,
    ) -> Any:
        """The flow [N, H, W, 2] for `inputs`, which is `[first, second]`.

        `initial_flow` is a first guess [N, h, w, 2] that spans the frame and is measured in its
        own pixels, such as the previous result. With `uncertainty` the result is
        `(flow, uncertainty)`, the latter [N, H, W]: the expected error in pixels.
        """
        _, (*_, final), _ = self._run(inputs, iterations, initial_flow, training)
        return (final.flow, final.uncertainty) if uncertainty else final.flow

    def predictions(  # type: ignore[override]
        self,
        inputs: Any,
        training: bool = False,
        *,
        iterations: int | None = None,
        initial_flow: TensorLike | None = None,
        uncertainty: bool = False,
    ) -> list[Any]:
        """The flow of every update and of every enlargement, from coarse to fine.

        With `uncertainty` each is a `losses.Prediction`, which has a mixture from the updates at
        1/8 on. Levels above 1/64 are listed only where the size is known while tracing.
        """
        trail, wholes, framing = self._run(inputs, iterations, initial_flow, training)
        every = [*(_spanning(*step, framing) for step in trail), *wholes]
        return every if uncertainty else [prediction.flow for prediction in every]

    def encode(self, frames: TensorLike) -> list[tf.Tensor]:
        """The features of frames [N, H, W, 3] for `match`, so that a clip's are made only once."""
        frames = as_frames(frames, "frames")
        framing = Framing(size_of(frames), _CELL)
        frames = framing.pad(standardised(frames, self.design.least_contrast))
        return [*self.feature_encoder(frames), *([grey(frames)] if self.polish else [])]

    def match(
        self,
        first: Sequence[tf.Tensor],
        second: Sequence[tf.Tensor],
        size: tuple[Extent, Extent],
        *,
        iterations: int | None = None,
        initial_flow: TensorLike | None = None,
        uncertainty: bool = False,
    ) -> Any:
        """What a call gives, from the `encode`d features of frames of (height, width) `size`."""
        features = [tf.concat(both, 0) for both in zip(first, second, strict=True)]
        effort = self._effort(iterations, None)
        _, (*_, final) = self._descend(features, Framing(size, _CELL), effort, initial_flow)
        return (final.flow, final.uncertainty) if uncertainty else final.flow

    def _effort(self, iterations: int | None, frames: tf.Tensor | None) -> Effort:
        iterations = self.iterations if iterations is None else iterations
        return Effort(self.design.updates, iterations, frames)

    def _run(
        self, inputs: Any, iterations: int | None, guess: TensorLike | None, training: bool
    ) -> tuple[_Trail, list[Prediction], Framing]:
        frames = stack_frames(inputs)
        framing = Framing(size_of(frames), _CELL)
        effort = self._effort(iterations, as_frames(inputs[0], "first") if training else None)
        return *self._descend(self.encode(frames), framing, effort, guess), framing

    def _descend(
        self, features: list[tf.Tensor], framing: Framing, effort: Effort, guess: TensorLike | None
    ) -> tuple[_Trail, list[Prediction]]:
        quarter, eighth, *greys = features
        if guess is not None:
            guess = framing.on_cells(guess, eighth, _CELL)
        trail: _Trail = []
        state, flow = self._coarse(eighth, 0, effort, guess, trail)
        refined = self.fine_level.refine(
            quarter, _doubled(self.to_fine_state(state)), flow, effort.updates(FINE)
        )
        trail += [(update, FINE_CELL) for update in refined.updates]
        lasts = self.polish.correct(refined, *greys) if self.polish else refined.updates[-1:]
        return trail, [_enlarged(each, refined.mask, framing) for each in lasts]

    def _coarse(
        self,
        features: tf.Tensor,
        depth: int,
        effort: Effort,
        guess: tf.Tensor | None,
        trail: _Trail,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The state and the doubled flow of this level, after those of all levels above it."""
        height, width = size_of(features)
        if guess is None:
            start = tf.zeros_like(tf.split(features, 2)[0][..., :2], tf.float32)
        else:
            start = tf.nn.avg_pool2d(guess, 2**depth, 2**depth, "SAME") / 2**depth

        def from_above(trail: _Trail) -> tuple[tf.Tensor, tf.Tensor]:
            coarser = self.feature_encoder.coarser(features, depth)
            state, flow = self._coarse(coarser, depth + 1, effort, guess, trail)
            if not depth and self.to_middle_state:
                state = self.to_middle_state(state)
            state, flow = (x[:, :height, :width] for x in (_doubled(state), flow))
            if depth:
                flow = start + _without_drift(flow - start)
            return effort.inherited(depth, state, flow)

        def from_nothing() -> tuple[tf.Tensor, tf.Tensor]:
            return tf.zeros_like(tf.split(features, 2)[0]), start

        above = effort.has_level_above(depth, features)
        if isinstance(above, bool):
            state, flow = from_above(trail) if above else from_nothing()
        else:
            state, flow = tf.cond(above, lambda: from_above([]), from_nothing)
        level = self.coarse_level if depth or not self.middle_level else self.middle_level
        refined = level.refine(features, state, flow, effort.updates(depth))
        doubled = functional.convex_upsample(refined.updates[-1].flow, refined.mask, 2)
        cell = _CELL * 2**depth
        # A coarser cell is too large for its error to be told by the pixel.
        trail += [(Prediction(u.flow) if depth else u, cell) for u in refined.updates]
        trail.append((Prediction(doubled), cell // 2))
        return refined.state, doubled


def _enlarged(fine: Prediction, mask: tf.Tensor, framing: Framing) -> Prediction:
    """Flow and mixture go apart, so that a program without the uncertainty enlarges only one."""
    flow = functional.convex_upsample(fine.flow, mask, FINE_CELL)
    numbers = tf.divide(fine.mixture, FINE_CELL)
    mixture = functional.convex_upsample(numbers, tf.stop_gradient(mask), FINE_CELL)
    return Prediction(framing.crop(flow), framing.crop(mixture))


def _doubled(state: tf.Tensor) -> tf.Tensor:
    return tf.nn.depth_to_space(tf.tile(state, [1, 1, 1, 4]), 2)


def _without_drift(motion: tf.Tensor) -> tf.Tensor:
    """Fades motion that is too slight for the level above to have seen.

    It would double at each level, and on a plain surface nothing corrects it. Real motion of that
    size is found again further down.
    """
    squared = tf.reduce_sum(tf.square(motion), -1, keepdims=True)
    return motion * squared / (squared + _LEAST_MOTION**2)


def _spanning(prediction: Prediction, cell: int, framing: Framing) -> Prediction:
    """A prediction on cells that may reach past the frame, moved to ones that span it."""
    flow, mixture = prediction
    if framing.is_exact and list(flow.shape[1:3]) == [extent / cell for extent in framing.size]:
        return prediction
    height, width = (-(-extent // cell) for extent in framing.size)
    positions = (framing.positions((height, width)) + 0.5) / cell - 0.5
    flow = read_at(flow, positions) * (cell / framing.pixel_size((height, width)))
    return Prediction(flow, None if mixture is None else read_at(mixture, positions))
