"""The settings of a run, and the compiled model that they describe."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flowops import losses, models
from tf_flowops._core.arguments import choice, integer, pair
from tf_flowops._core.keras_internals import all_layers, compiled_loss, fresh_optimizer
from tf_flowops._core.registry import register
from tf_flowops.training._muon import Muon
from tf_flowops.training._precision import POLICIES, policy

_OPTIMIZERS = {"adamw": keras.optimizers.AdamW, "muon": Muon}
_USUAL: dict[str, Any] = {
    "size": (320, 448),
    "optimizer": "adamw",
    "learning_rate": 4e-4,
    "weight_decay": 1e-4,
}
_ADAPTING_RATE = 1 / 20  # of the rate that trains a network from the start


@register
class OneCycle(keras.optimizers.schedules.LearningRateSchedule):
    """Rises in a line to `peak` over the share `warmup` of `steps`, then falls in a line to 0."""

    def __init__(self, peak: float, steps: int, warmup: float = 0.05) -> None:
        if not (0 < peak < math.inf and 0 <= warmup < 1):
            raise ValueError(f"peak must be positive and warmup below 1, got {peak} and {warmup}")
        self.peak, self.steps, self.warmup = peak, integer("steps", steps, 1, 10**9), warmup

    def __call__(self, step: Any) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising = (step + 1) / (self.warmup * self.steps + 1)
        falling = (self.steps - step) / ((1 - self.warmup) * self.steps)
        return self.peak * tf.clip_by_value(falling, 0.0, rising)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "steps": self.steps, "warmup": self.warmup}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train.

    Where `size`, `optimizer`, `learning_rate` or `weight_decay` is None, the network's
    `default_recipe` decides, or else it is (320, 448), "adamw", 4e-4 and 1e-4. A Functional
    model with inputs of a fixed size has that `size`. A compiled model brings its optimizer and
    its loss, unless the recipe names others, and its metrics.

    Attributes:
        steps: the length of the whole run, resumed parts included.
        batch_size: pairs per step, over all devices.
        size: the (height, width) of crops. A generator has its own.
        optimizer: "adamw", as in the papers, or "muon", which gets further in a short run. Or any
            Keras optimizer, of which the run makes a fresh copy. That keeps its own rate, decay
            and clipping, unless `learning_rate`, `weight_decay` or another `clip_norm` is given.
        learning_rate, warmup: `OneCycle`'s peak, and the share of the steps that leads up to it.
        weight_decay, clip_norm: the optimizer's decay, and the limit on the norm of all gradients.
        iterations: the model's iterations in training. Saved models keep their own number.
        unsupervised: ignore any labels, and use UnFlow's loss with its occlusion check.
        loss: in place of that loss, or of the model's default. Outputs and labels that are dicts
            take a dict of losses, or one function of the two.
        augmentation: options of `data.Augmentation`. None passes examples of any kind through as
            they are.
        freeze_batch_norm: leave batch norms as they are, for fine-tuning.
        precision: "float32", "bfloat16" or "float16". None is bfloat16 on GPUs that have it.
        xla: whether to compile the step. None does so on a GPU.
        seed: for the order, augmentation and generation of data.
        checkpoint_every: the steps between checkpoints, each of which is validated.
        validation_pairs: how many generated pairs to validate on, and the most of a data set.
            0 turns validation off.
        length_minutes: the run's length by the clock, in place of `steps`. It counts from the first
            step of each start, and the learning rate reaches 0 at its end.
        fine_tune: the model is already trained, so the run resumes only from the same start. With
            `unsupervised`, the default rate is a twentieth, and `generated_weight` is 1.
        generated_weight: every step also learns from a batch of generated pairs, so that the model
            does not forget. This is the length of their gradient, over that of the data's own.
        ema: the momentum, such as 0.999, of a moving average of the weights. The average is what
            is validated and saved.
        accumulate: update the weights once in this many steps, by their mean gradient.
        metrics: further Keras metrics of the final flow, for `curve.csv`.
    """

    steps: int = 100_000
    batch_size: int = 8
    size: tuple[int, int] | None = None
    optimizer: str | keras.Optimizer | None = None
    learning_rate: float | None = None
    warmup: float = 0.05
    weight_decay: float | None = None
    clip_norm: float = 1.0
    iterations: int | None = None
    unsupervised: bool = False
    loss: Any = None
    augmentation: Mapping[str, Any] | None = dataclasses.field(default_factory=dict)
    freeze_batch_norm: bool = False
    precision: str | None = None
    xla: bool | None = None
    seed: int = 0
    checkpoint_every: int = 1000
    validation_pairs: int = 64
    length_minutes: float | None = None
    fine_tune: bool = False
    generated_weight: float | None = None
    ema: float | None = None
    accumulate: int = 1
    metrics: Sequence[Any] = ()

    def __post_init__(self) -> None:
        self.schedule()
        if not isinstance(self.optimizer, keras.Optimizer):
            choice("optimizer", self._setting("optimizer"), list(_OPTIMIZERS))
        elif self.learning_rate is None and self.warmup != Recipe.warmup:
            raise ValueError("warmup needs a learning_rate, since the optimizer has its own rate")
        if self.ema is not None and not 0 < self.ema < 1:
            raise ValueError(f"ema is a momentum between 0 and 1, such as 0.999, got {self.ema}")
        integer("accumulate", self.accumulate, 1, 4096)
        pair("size", self._setting("size"), 8, 8192)
        integer("batch_size", self.batch_size, 1, 65536)
        integer("seed", self.seed, 0, 2**31 - 1)
        integer("checkpoint_every", self.checkpoint_every, 1, 10**9)
        integer("validation_pairs", self.validation_pairs, 0, 4096)
        if self.length_minutes is not None and not 0 < self.length_minutes < math.inf:
            raise ValueError(f"length_minutes must be positive, got {self.length_minutes}")
        if not 0 <= (self.generated_weight or 0) < math.inf:
            raise ValueError(f"generated_weight must be at least 0, got {self.generated_weight}")
        if self.precision is not None:
            choice("precision", self.precision, list(POLICIES))
        if not (0 <= self._setting("weight_decay") < math.inf and 0 < self.clip_norm < math.inf):
            raise ValueError(
                "weight_decay must be at least 0 and clip_norm positive, "
                f"got {self.weight_decay} and {self.clip_norm}"
            )

    @property
    def adapts(self) -> bool:
        """Whether it fine-tunes a trained model without labels."""
        return self.fine_tune and self.unsupervised

    def _setting(self, name: str, defaults: Mapping[str, Any] = _USUAL) -> Any:
        return defaults[name] if getattr(self, name) is None else getattr(self, name)

    def for_model(self, model: keras.Model) -> "Recipe":
        """This recipe, with the network's own defaults for what it leaves out."""
        defaults = _USUAL | dict(getattr(model, "default_recipe", {}))
        if getattr(model, "optimizer", None) is not None:
            optimizer = self._setting("optimizer", {"optimizer": model.optimizer})
        else:
            optimizer = self._setting("optimizer", defaults)
        if optimizer != defaults["optimizer"]:
            # The network's rate and decay were chosen for its own optimizer.
            defaults = _USUAL | {"size": defaults["size"], "optimizer": optimizer}
        takes_crops = isinstance(model, keras.Function) and self.augmentation is not None
        declared = model.inputs[0].shape[1:3] if takes_crops else [None]
        defaults |= {} if None in declared else {"size": tuple(declared)}
        defaults |= {"generated_weight": float(self.adapts)}
        if self.adapts:
            defaults["learning_rate"] *= _ADAPTING_RATE
        if isinstance(optimizer, keras.Optimizer):
            defaults |= {"learning_rate": None, "weight_decay": None}
        settings = {name: self._setting(name, defaults) for name in defaults}
        return dataclasses.replace(self, **settings)

    def schedule(self) -> OneCycle:
        """The learning rate at each step, or with `length_minutes` at each millionth of the run."""
        steps = 10**6 if self.length_minutes else self.steps
        return OneCycle(self._setting("learning_rate"), steps, self.warmup)

    def make_optimizer(
        self, learning_rate: Any, twins: Sequence[tuple[Any, Any]] = ()
    ) -> keras.Optimizer:
        """A new optimizer, with a number, a schedule or a function as its rate.

        For a copy of a model, `twins` pairs the weights, so that the same ones are spared decay.
        """
        options: dict[str, Any] = {"use_ema": True, "ema_momentum": self.ema} if self.ema else {}
        options |= {"gradient_accumulation_steps": self.accumulate} if self.accumulate > 1 else {}
        clipping = {"global_clipnorm": self.clip_norm, "clipnorm": None, "clipvalue": None}
        if not isinstance(self.optimizer, keras.Optimizer):
            kind, decay = _OPTIMIZERS[self._setting("optimizer")], self._setting("weight_decay")
            return kind(learning_rate, decay, epsilon=1e-8, **clipping, **options)
        options |= {} if self.learning_rate is None else {"learning_rate": learning_rate}
        options |= {} if self.weight_decay is None else {"weight_decay": self.weight_decay}
        options |= {} if self.clip_norm == Recipe.clip_norm else clipping
        # The run scales the loss itself where its precision needs that.
        inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        return fresh_optimizer(inner, twins, **options)

    def loss_for(self, model: keras.Model) -> Any:
        """`loss`, or UnFlow's without labels, or the compiled loss, or else `default_loss`."""
        if self.loss is not None:
            return keras.tree.map_structure(_as_loss, self.loss)
        own = getattr(model, "loss", None)
        if self.unsupervised:
            needs_labels = getattr(own, "needs_labels", True)
            return losses.Unsupervised(occlusion="fb") if needs_labels else own
        if own is not None:
            return own if isinstance(own, losses.FlowLoss) else compiled_loss(model)
        return default_loss(model)

    def compiled(self, model: models.FlowModel) -> models.FlowModel:
        """A copy of `model` that is compiled in this way, with its optimizer built."""
        changes: dict[str, Any] = {"dtype": policy(self.precision)}
        if self.iterations is not None:
            if "iterations" not in model.get_config():
                raise ValueError(f"{type(model).__name__} has no iterations")
            changes["iterations"] = self.iterations
        copy = model.clone(**changes)
        for layer in all_layers(copy):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable &= not self.freeze_batch_norm
                layer.synchronized = tf.distribute.has_strategy()
        whole = self.for_model(model)
        optimizer = whole.make_optimizer(
            whole.schedule(), list(zip(model.weights, copy.weights, strict=True))
        )
        copy.compile(
            optimizer,
            self.loss or self.loss_for(model),
            jit_compile="auto" if self.xla is None else self.xla,
        )
        copy.optimizer.build(copy.trainable_weights)
        return copy


def default_loss(model: keras.Model) -> Any:
    return keras.tree.map_structure(
        _as_loss, getattr(type(model), "default_loss", losses.Sequence)()
    )


def _as_loss(given: Any) -> keras.Loss:
    loss = keras.losses.get(given)
    return loss if isinstance(loss, keras.Loss) else _FunctionLoss(loss)


class _FunctionLoss(keras.Loss):
    def __init__(self, function: Any) -> None:
        super().__init__(name="function", dtype="float32")
        self.call = function

    def get_config(self) -> dict[str, Any]:
        return {"function": getattr(self.call, "__name__", "")}
