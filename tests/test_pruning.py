import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import assert_close, normal
from tf_flowops import models
from tf_flowops.layers import SparseConv2D
from tf_flowops.pruning import sparsify

Conv2D = keras.layers.Conv2D
IMAGES = normal(4, 8, 8, 3)
DENSE_TOLERANCE = 5e-3  # TensorFlow's own convolution uses TF32 on a GPU


def nested_model():
    keras.utils.set_random_seed(0)
    shared = Conv2D(8, 3, padding="same", activation="relu", name="shared")
    inner_input = keras.Input((8, 8, 8))
    tail = keras.Sequential([Conv2D(8, 3, padding="same", name="deep"), shared], name="tail")
    inner = keras.Model(inner_input, tail(inner_input) + inner_input, name="inner")
    image = keras.Input((8, 8, 3))
    features = Conv2D(8, 1, bias_initializer="ones", name="stem")(image)
    features = keras.layers.BatchNormalization(gamma_initializer="random_normal")(features)
    return keras.Model(image, keras.layers.Dense(2)(inner(shared(features))))


def of_type(model, kind):
    return [layer for layer in model._flatten_layers() if isinstance(layer, kind)]


def zero_smallest(model, sparsity):
    for layer in of_type(model, Conv2D):
        kernel = layer.kernel.numpy()
        kept = max(1, round(kernel.size * (1 - sparsity)))
        layer.kernel.assign(kernel * (np.abs(kernel) >= np.sort(np.abs(kernel), None)[-kept]))


def weight_bytes(path):
    return zipfile.ZipFile(path).getinfo("model.weights.h5").file_size


def test_equals_the_model_with_its_smallest_weights_zeroed(device):
    model = nested_model()
    before = model(IMAGES)
    pruned = sparsify(model, 0.75)
    assert_close(model(IMAGES), before, 0)
    assert not of_type(pruned, Conv2D)
    assert sorted(layer.name for layer in of_type(pruned, SparseConv2D)) == [
        "deep",
        "shared",
        "stem",
    ]
    assert not {id(weight) for weight in model.weights} & {id(weight) for weight in pruned.weights}
    zero_smallest(model, 0.75)
    assert_close(pruned(IMAGES), model(IMAGES), DENSE_TOLERANCE)


@pytest.mark.parametrize(
    ("algorithm", "options"), [("auto", {}), ("dense", {}), ("sparse", {"jit_compile": True})]
)
def test_fine_tunes_in_place_of_its_non_zeros(algorithm, options):
    """On the device that Keras picks, where a GPU makes XLA the default."""
    pruned = sparsify(nested_model(), 0.8, algorithm=algorithm)
    layer = pruned.get_layer("shared")
    before = layer.kernel.numpy()
    pruned.compile(keras.optimizers.Adam(0.02), "mse", **options)
    losses = pruned.fit(IMAGES, IMAGES[..., :2], batch_size=1, epochs=15, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0]
    assert np.abs(layer.kernel - before).max() > 0.01
    np.testing.assert_array_equal(layer.kernel != 0, before != 0)


def test_saves_only_its_non_zeros_reloads_and_exports(tmp_path):
    model = keras.Sequential([keras.Input((None, None, 3)), Conv2D(96, 3), Conv2D(96, 3, 2)])
    pruned = sparsify(model, 0.95, algorithm="sparse")
    model.save(tmp_path / "dense.keras")
    pruned.save(tmp_path / "pruned.keras")
    assert weight_bytes(tmp_path / "pruned.keras") < 0.2 * weight_bytes(tmp_path / "dense.keras")
    reloaded = keras.saving.load_model(tmp_path / "pruned.keras")
    assert reloaded.output_shape == (None, None, None, 96)
    assert reloaded.layers[0].get_config() == pruned.layers[0].get_config()
    assert_close(reloaded(IMAGES), pruned(IMAGES), 0)
    pruned.export(tmp_path / "export", verbose=False)
    exported = tf.saved_model.load(tmp_path / "export")
    assert_close(exported.serve(IMAGES), pruned(IMAGES))


def test_prunes_further_and_keeps_earlier_zeros_out():
    model = nested_model()
    again = sparsify(sparsify(model, 0.5), 0.875)
    zero_smallest(model, 0.875)
    for pruned in (again, sparsify(model, 0)):
        layer = pruned.get_layer("shared")
        assert layer.values.shape == (72,)
        assert_close(layer.kernel, model.get_layer("shared").kernel.value, 0)


def test_keeps_lambdas_frozen_layers_and_skipped_parts_of_a_compiled_model():
    frozen = Conv2D(4, 1, activation=lambda x: 2 * x, trainable=False, name="frozen")
    model = keras.Sequential([nested_model(), keras.layers.Lambda(lambda x: tf.sin(x)), frozen])
    model.compile(loss=lambda true, predicted: predicted - true)
    want = model(IMAGES)
    pruned = sparsify(model, 0, skip=["tail"])
    assert model.compiled and not pruned.compiled
    assert sorted(layer.name for layer in of_type(pruned, Conv2D)) == ["deep", "shared"]
    assert not pruned.get_layer("frozen").trainable_weights
    assert_close(pruned(IMAGES), want, DENSE_TOLERANCE)


class Custom(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.convolution = Conv2D(2, 1)

    def call(self, image):
        return self.convolution(image)


def test_refuses_by_name_what_it_cannot_reach():
    custom = Custom(name="mine")
    outer = keras.Sequential([keras.Input((8, 8, 3)), Conv2D(3, 1), custom])
    for model in (custom, outer):
        with pytest.raises(TypeError, match="Custom 'mine'"):
            sparsify(model, 0.5)
    assert_close(sparsify(outer, 0, skip="mine")(IMAGES), outer(IMAGES), DENSE_TOLERANCE)
    with pytest.raises(ValueError, match=r"lacks: \['yours'\]"):
        sparsify(outer, 0.5, skip=["yours"])
    with pytest.raises(ValueError, match=r"sparsity must .* got 1"):
        sparsify(outer, 1)
    with pytest.raises(ValueError, match="build Sequential 'empty'"):
        sparsify(keras.Sequential([Conv2D(3, 1)], name="empty"), 0.5)


@pytest.mark.parametrize("make", [lambda: models.RAFT("small"), models.PWCNet], ids=["raft", "pwc"])
def test_flow_models_prune_save_and_reload(make, tmp_path):
    frames = list(np.random.default_rng(0).random((2, 1, 64, 64, 3), np.float32))
    model = make()
    pruned = sparsify(model, 0.9)
    assert type(pruned) is type(model) and not of_type(pruned, Conv2D)
    assert pruned.count_params() < 0.25 * model.count_params()
    flow = pruned(frames)
    zero_smallest(model, 0.9)
    assert_close(flow, model(frames), DENSE_TOLERANCE)
    pruned.save(tmp_path / "pruned.keras")
    assert_close(models.load(tmp_path / "pruned.keras")(frames), flow)


def test_a_flow_model_trains_with_the_default_compile():
    frames = tuple(np.random.default_rng(0).random((2, 1, 64, 64, 3), np.float32))
    pruned = sparsify(models.RAFT("small", iterations=2), 0.9)
    before = [layer.values.numpy() for layer in of_type(pruned, SparseConv2D)]
    pruned.compile()
    assert np.isfinite(pruned.train_on_batch(frames, np.ones((1, 64, 64, 2), np.float32))).all()
    for layer, values in zip(of_type(pruned, SparseConv2D), before, strict=True):
        assert (layer.values.numpy() != values).any(), layer.name


def test_a_pruned_flow_model_has_a_portable_clone():
    frames = list(np.random.default_rng(0).random((2, 1, 64, 64, 3), np.float32))
    pruned = sparsify(models.RAFT("small", iterations=1), 0.9)
    portable = tf.function(pruned.clone(reference_ops=True), autograph=False)
    assert (
        b"FlowOps"
        not in portable.get_concrete_function(frames).graph.as_graph_def().SerializeToString()
    )
    assert_close(portable(frames), pruned(frames), DENSE_TOLERANCE)
