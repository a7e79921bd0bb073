"""With `augmentation=None`, examples of any kind train."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import normal
from tests.training import own_network, tiny
from tf_flowops import losses, models, training

FRAME, FLOW, MASK = (np.abs(normal(2, 6, 8, channels)) for channels in (3, 2, 1))
VOLUME, LABELS = normal(2, 4, 4, 6, 1), {"flow": FLOW, "hidden": MASK}


class Linear(models.FlowModel):
    """It makes flow from any inputs, and with `hidden` a second output."""

    def __init__(self, axes=2, hidden=False, **options):
        super().__init__(**options)
        self.head, self.hidden = keras.layers.Dense(axes), hidden and keras.layers.Dense(1)

    def predictions(self, inputs, training=False):
        features = tf.concat(keras.tree.flatten(inputs), -1)
        flows = [self.head(features)]
        return {"flow": flows, "hidden": self.hidden(features)} if self.hidden else flows


def of_two_outputs():
    frames = [keras.Input((None, None, 3)) for _ in range(2)]
    both = keras.layers.concatenate(frames)
    outputs = {name: keras.layers.Dense(each.shape[-1])(both) for name, each in LABELS.items()}
    return keras.Model(frames, outputs)


def compiled_for_two_outputs():
    model = of_two_outputs()
    model.compile(loss={"flow": "mae", "hidden": "mse"}, loss_weights={"flow": 1, "hidden": 2})
    return model


def of_both(true, outputs):
    return sum(tf.reduce_mean(tf.abs(true[name] - outputs[name])) for name in true)


class Teacher(losses.FlowLoss):
    reads_frames = True

    def call(self, true, predictions, valid, frames):
        return losses.sequence(frames[1][..., :2], predictions)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def run(model, example, folder, validate=False, **settings):
    examples = tf.data.Dataset.from_tensor_slices(example)
    settings = {"augmentation": None, "precision": "float32", "xla": False, **settings}
    recipe = training.Recipe(4, 2, learning_rate=0.01, checkpoint_every=2, **settings)
    training.train(model, examples, folder, recipe, validation=examples if validate else None)
    return tiny.read_curve(folder)


EACH = {"flow": losses.Sequence(), "hidden": "mse"}
KINDS = {
    "three frames": (Linear, ((FRAME,) * 3, FLOW), None, "epe"),
    "events": (Linear, (normal(2, 6, 8, 5), FLOW, MASK[..., 0] > 0.5), None, "epe"),
    "volumes": (lambda: Linear(3), ((VOLUME, VOLUME), normal(2, 4, 4, 6, 3)), None, "epe"),
    "a loss for each": (lambda: Linear(hidden=True), ({"a": FRAME}, LABELS), EACH, "epe"),
    "one loss for both": (of_two_outputs, ((FRAME, FRAME), LABELS), of_both, "epe"),
    "compiled": (compiled_for_two_outputs, ((FRAME, FRAME), LABELS), None, "epe"),
    "no flow": (lambda: Linear(1), ((FRAME, FRAME), MASK), "mae", "loss"),
    "no labels": (Linear, ((FRAME, FRAME),), Teacher(), "warping_error"),
}


@pytest.mark.parametrize(("make", "example", "loss", "score"), KINDS.values(), ids=KINDS)
def test_it_trains_every_weight_and_is_validated_and_saved(make, example, loss, score, tmp_path):
    model = make()
    first, last = run(model, example, tmp_path, validate=True, loss=loss)
    assert float(last["loss"]) < float(first["loss"])
    assert float(last[f"validation_{score}"]) > 0
    assert all(np.any(weight) for weight in model.get_weights())  # the biases began at 0
    with keras.saving.custom_object_scope({"Linear": Linear}):
        tiny.assert_same_weights(models.load(tmp_path / "last.keras"), model)


def test_labels_that_the_usual_loss_leaves_out_are_named(tmp_path, capsys):
    run(Linear(), (FRAME, LABELS), tmp_path)
    assert """['flow', 'hidden'], only "flow" is learned""" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("example", "settings", "message"),
    [
        (((FRAME,) * 3, FLOW), {"augmentation": {}}, r"pass Recipe\(augmentation=None\)"),
        (((FRAME, FRAME), LABELS), {"augmentation": {}}, r"pass Recipe\(augmentation=None\)"),
        (((FRAME, FRAME), FLOW, MASK, MASK), {}, "several inputs or labels are in a tuple or"),
        (((FRAME, FRAME), (FLOW, MASK)), {}, "Sequence reads one flow"),
        (((FRAME, FRAME), LABELS), {"loss": {"depth": "mae"}}, "loss for 'depth', but the labels"),
        (((FRAME, FRAME), MASK), {}, r"Lazy and its loss cannot train on .*\[2, 6, 8, 1\]"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_step(example, settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(own_network.Lazy(), example, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_examples_of_two_sizes_are_explained(tmp_path):
    examples = tf.data.Dataset.range(4, 6).map(lambda n: (tf.zeros([n, 4, 3]), tf.zeros([n, 4, 2])))
    with pytest.raises(ValueError, match="must have one shape"):
        training.train(Linear(), examples, tmp_path, training.Recipe(1, 2, augmentation=None))


def test_a_model_that_is_compiled_with_no_loss_learns_from_what_it_adds(tmp_path):
    class Shrinking(own_network.Subclassed):
        def call(self, inputs):
            self.add_loss(tf.reduce_mean(tf.square(flow := super().call(inputs))))
            return flow

    model = Shrinking()
    model.compile("adam")
    first, last = run(model, ((FRAME, FRAME),), tmp_path)
    assert float(last["loss"]) < float(first["loss"])


def test_validation_that_the_model_cannot_take_is_refused_before_the_first_step(tmp_path):
    examples, others = (tf.data.Dataset.from_tensor_slices((x, FLOW)) for x in (FRAME, MASK))
    recipe = training.Recipe(1, 2, augmentation=None)
    with pytest.raises(ValueError, match=r"cannot be validated on .*\[1, 6, 8, 1\]"):
        training.train(Linear(), examples, tmp_path / "run", recipe, validation=others)
    assert not (tmp_path / "run").exists()
