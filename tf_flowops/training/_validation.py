"""Scores a network on pairs that it is not trained on."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import _contract, _step, data, geometry, metrics
from tf_flowops._core.fields import known_flow, pixel_weights
from tf_flowops.functional import backward_warp
from tf_flowops.training._batches import Batches, Source
from tf_flowops.training._learner import Learner
from tf_flowops.training._network import Network
from tf_flowops.training._scores import labelled_flow

_SEED = -1  # which no recipe can have
_SCORES = ("epe", "warping_error", "loss")


class Validation:
    """Examples score their end-point error, unlabelled pairs their warping error, others the loss.

    Args:
        with_loss: report the loss in any case, which takes longer to compile.
    """

    def __init__(
        self,
        network: Network,
        learner: Learner,
        batches: Batches,
        source: Source,
        count: int,
        with_loss: bool,
    ) -> None:
        if isinstance(source, Sequence) and not source:
            raise ValueError("there are no pairs to validate on")
        self._network, self._learner, self._training = network, learner, batches
        self._source, self._count, self._with_loss = source, count, with_loss
        self._stream = data.Stream(source)
        self._size: Any = None

    def rehearse(self) -> None:
        """Finds out now, and not at the first checkpoint, if the model cannot take the examples."""
        if isinstance(self._source, data.Generator):
            return
        batch = next(iter(self._batches()), None)
        if batch is None:
            raise ValueError("there are no pairs to validate on")
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch)
        with self._network.explaining(specs, "be validated"):
            self._score(batch, xla=False)
        self._learner.scores.reset()

    def run(self) -> tuple[dict[str, float], tuple[Any, ...]]:
        """The mean scores, of which the first decides. Then a batch's frames, flow and truth."""
        scores: dict[str, list[float]] = collections.defaultdict(list)
        shown: tuple[Any, ...] = ()
        xla = self._learner.xla and isinstance(self._source, data.Generator)
        self._learner.scores.reset()
        for batch in self._batches():
            flow, own = self._score(batch, xla)
            for name, (values, counts) in own.items():
                scores[name] += list(values.numpy()[counts.numpy()])
            shown = shown or pictures_of(batch, flow)
        if not (scores and all(scores.values())):
            raise ValueError("the validation pairs have no labelled pixel")
        means = {name: float(np.mean(scores[name])) for name in _SCORES if name in scores}
        means |= self._learner.scores.extra_means() if self._stream.is_labelled else {}
        self._learner.scores.reset()
        return {f"validation_{name}": value for name, value in means.items()}, shown

    def _score(self, batch: Any, xla: bool) -> Any:
        try:
            return self._scorers[xla](batch, self._size)
        except (ValueError, tf.errors.InvalidArgumentError):
            if self._size or not _is_pair(batch[0]):
                raise
            # A user's network need not take frames of any size but the one that it trains on.
            self._size = self._training.size
            return self._scorers[xla](batch, self._size)

    @functools.cached_property
    def _scorers(self) -> dict[bool, Any]:
        """XLA would compile once for each size, and files come in many."""
        options = {"reduce_retracing": True, "autograph": False}
        return {xla: tf.function(self._errors, jit_compile=xla, **options) for xla in (False, True)}

    def _errors(self, batch: Any, size: Any) -> tuple[Any, dict[str, tuple[tf.Tensor, tf.Tensor]]]:
        """Any flow. And for each score its values, with whether each of those counts."""
        frames, labels, weights = _step.unpack(batch)
        inputs = [geometry.resize_image(each, size) for each in frames] if size else frames
        true, valid = labelled_flow(labels, weights)
        live, loss, flow, scores = self._network.live, self._learner.losses[0], None, {}
        with self._network.scoring():
            outputs = live(inputs, training=False)
            if _contract.has_flow(outputs):
                sides = _contract.sides(frames if true is None else true)
                flow = _contract.final(outputs, sides).flow
                if true is not None:
                    scores["epe"] = _end_point_errors(true, flow, valid)
                elif labels is None and _is_pair(frames):
                    scores["warping_error"] = _warping_errors(frames, flow)
            verdict = _step.Verdict(inputs, labels, outputs, weights, tf.constant(0.0))
            can_judge = self._stream.is_labelled or len(self._training.specs) == 1
            if not scores or (self._with_loss and can_judge):
                verdict = _step.judge(live, loss, (inputs, *batch[1:]), training=False)
                scores["loss"] = verdict.loss[None], _step.label_share(loss, batch)[1][None] > 0
            self._learner.scores.add_extras(verdict)
        return flow, scores

    def _batches(self) -> Iterable[Any]:
        if isinstance(self._source, data.Generator):
            return self._rendered
        if isinstance(self._source, tf.data.Dataset):
            return self._source.take(self._count).batch(1)
        examples = (
            pair.read()[: None if self._stream.is_labelled else 1] for pair in self._stream.pairs
        )
        return (tf.nest.map_structure(lambda x: tf.constant(x[None]), each) for each in examples)

    @functools.cached_property
    def _rendered(self) -> list[Any]:
        assert isinstance(self._source, data.Generator)
        size = self._training.per_replica
        seeds = [(_SEED, number) for number in range(-(-self._count // size))]
        return [self._training.generated(self._source, seed) for seed in seeds]


def pictures_of(batch: Any, flow: Any = None) -> tuple[Any, ...]:
    """A batch's first frames, `flow` and the true flow, as far as they are images."""
    inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
    first, (true, _) = keras.tree.flatten(inputs)[0], labelled_flow(labels, None)
    if first.shape.rank != 4 or first.shape[-1] != 3 or not first.dtype.is_floating:
        return ()
    flows = (each for each in (flow, true) if each is not None)
    return first, *(each for each in flows if each.shape[:-1] == first.shape[:-1])


def _is_pair(frames: Any) -> bool:
    is_two = isinstance(frames, list | tuple) and len(frames) == 2
    return is_two and all(tf.is_tensor(each) and each.shape.rank == 4 for each in frames)


def _end_point_errors(true: tf.Tensor, flow: tf.Tensor, valid: Any) -> tuple[tf.Tensor, tf.Tensor]:
    known = known_flow(true, valid, volumes=True)[1]
    parts = (tf.split(x, true.shape[0] or 1) for x in (true, flow, pixel_weights(known, valid)))
    errors = tf.stack(list(map(metrics.end_point_error, *parts)))
    return errors, tf.reduce_any(known, list(range(1, known.shape.rank)))


def _warping_errors(frames: Sequence[tf.Tensor], flow: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    first, second = frames
    warped = backward_warp(second, flow, border="clamp")
    errors = 255 * tf.reduce_mean(tf.abs(first - warped), [1, 2, 3])
    return errors, tf.ones_like(errors, tf.bool)
