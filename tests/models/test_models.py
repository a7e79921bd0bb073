import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models.helpers import MAKERS, shifted_pairs
from tests.training.tiny import Tiny
from tf_flowops import _native, geometry, losses, metrics, models
from tf_flowops.models.flownet._coarse_to_fine import hidden_layer

ONE_OF_EACH = ["cascade", "pwc", "flownetc", "raft-convex"]


@functools.cache
def shared(name):
    keras.utils.set_random_seed(0)
    return MAKERS[name]()


@pytest.mark.parametrize(
    ("name", "count"),
    [("pwc", 9_374_274), ("flownetc", 39_175_298), ("raft", 5_257_536), ("raft-small", 990_162)],
)
def test_parameter_counts_are_the_papers(name, count):
    assert sum(np.prod(weight.shape) for weight in shared(name).trainable_weights) == count


@pytest.mark.parametrize("name", MAKERS)
def test_any_size_gives_flow_of_that_size_from_one_trace(name):
    model = shared(name)
    frame = tf.TensorSpec([None, None, None, 3])
    traced = tf.function(model).get_concrete_function([frame, frame])
    assert traced.structured_outputs.shape.as_list() == [None, None, None, 2]
    for size in [(1, 1), (37, 70)]:
        frames = [tf.constant(frame) for frame in shifted_pairs(*size, count=2)[0]]
        flow = model(frames)
        assert flow.shape == (2, *size, 2)
        assert np.isfinite(flow).all()
        np.testing.assert_allclose(traced(frames), flow, atol=2e-3)


@pytest.mark.parametrize("name", ["pwc", "raft-convex"])
def test_padding_repeats_the_edge_and_is_cropped_off(name):
    frames = shifted_pairs(59, 62)[0]
    padded = [np.pad(frame, [(0, 0), (2, 3), (1, 1), (0, 0)], "edge") for frame in frames]
    model = shared(name)
    np.testing.assert_allclose(model(frames), model(padded)[:, 2:61, 1:63], atol=1e-4)


@pytest.mark.parametrize(
    ("size", "level_sizes"),
    [
        ((64, 128), [(1, 2), (2, 4), (4, 8), (8, 16), (16, 32)]),
        ((50, 70), [(1, 2), (2, 3), (4, 5), (7, 9), (13, 18)]),
    ],
)
def test_levels_span_the_frame_in_their_own_pixels(size, level_sizes):
    model = models.PWCNet()
    for head in [*(decoder.head for decoder in model.decoders), model.context.steps[-1]]:
        head.kernel.assign(0 * head.kernel)
    for decoder in model.decoders:
        decoder.head.bias.assign([0.5, -0.25])
    frames = shifted_pairs(*size)[0]
    levels = model.predictions(frames)
    assert [level.shape[1:3] for level in levels] == level_sizes
    for flow in [*levels, model(frames)]:
        np.testing.assert_allclose(geometry.resize_flow(flow, size) - [10, -5], 0, atol=1e-4)


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "raft-small"])
def test_reference_ops_give_the_same_flow_with_no_op_of_ours(name):
    frames = [tf.constant(frame) for frame in shifted_pairs(40, 70)[0]]
    portable = tf.function(shared(name).clone(reference_ops=True)).get_concrete_function(frames)
    assert "FlowOps" not in str(portable.graph.as_graph_def())
    np.testing.assert_allclose(portable(frames), shared(name)(frames), atol=2e-3)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_mixed_precision_keeps_flow_in_float32(name):
    frames = shifted_pairs(32, 32)[0]
    mixed = shared(name).clone(dtype="mixed_bfloat16")
    convolutions = [x for x in mixed._flatten_layers() if isinstance(x, keras.layers.Conv2D)]
    assert all((x.compute_dtype == "float32") == (x.filters == 2) for x in convolutions)
    assert all(flow.dtype == tf.float32 for flow in mixed.predictions(frames))
    flow, exact = mixed(frames), shared(name)(frames)
    assert flow.dtype == tf.float32
    assert metrics.end_point_error(exact, flow) < 0.1 * metrics.end_point_error(exact, 0 * flow)


@pytest.mark.parametrize("name", MAKERS)
def test_keras_file_restores_the_model(name, tmp_path, channels_first):
    shared(name).save(tmp_path / "model.keras")
    loaded = models.load(tmp_path / "model.keras")
    assert loaded.get_config() == shared(name).get_config()
    frames = shifted_pairs(20, 30)[0]
    np.testing.assert_allclose(loaded(frames), shared(name)(frames), atol=1e-4)


def test_a_fresh_portable_model_exports_for_any_size(tmp_path):
    model = shared("raft-small").clone(reference_ops=True, iterations=1)
    model.export(tmp_path, verbose=False)
    assert b"FlowOps" not in (tmp_path / "saved_model.pb").read_bytes()
    frames = list(shifted_pairs(20, 30)[0])
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(frames), model(frames), atol=1e-4)


@pytest.mark.parametrize("name", ["raft", "raft-small"])
def test_untrained_raft_features_have_no_common_part_to_drown_a_match(name):
    features = shared(name).feature_encoder(2 * shifted_pairs(96, 96)[0][0] - 1).numpy()
    assert np.mean(features.mean(axis=(1, 2)) ** 2) < 0.2 * features.var(axis=(1, 2)).mean()


def test_a_model_is_a_layer_of_a_functional_model():
    inputs = [keras.Input((None, 30, 3)), keras.Input((None, 30, 3))]
    outer = keras.Model(inputs, shared("raft-small")(inputs, iterations=1))
    assert outer.output_shape == (None, None, 30, 2)
    frames = list(shifted_pairs(20, 30)[0])
    np.testing.assert_allclose(outer(frames), shared("raft-small")(frames, iterations=1), atol=1e-5)


def test_xla_is_off_when_the_ops_lack_cuda(monkeypatch):
    monkeypatch.setattr(_native, "supports_jit", lambda: False)
    assert not MAKERS["raft-small"]().supports_jit


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (np.zeros((1, 8, 8, 3), "f"), ValueError, r"the list \[first, second\]"),
        ([np.zeros((1, 8, 8, 3), "B")] * 2, TypeError, "must hold floats.*uint8"),
        ([np.zeros((1, 8, 8, 1), "f")] * 2, ValueError, "RGB"),
        ([np.zeros((8, 8, 3), "f")] * 2, ValueError, r"\[N, H, W, 3\]"),
        ([np.zeros((1, 8, 8, 3), "f"), np.zeros((1, 8, 7, 3), "f")], ValueError, r"\(1, 8, 7, 3\)"),
    ],
)
def test_bad_frames_are_refused(inputs, error, message):
    with pytest.raises(error, match=message):
        shared("raft-small")(inputs)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_fit_lowers_the_error(name):
    keras.utils.set_random_seed(0)
    model = MAKERS[name]()
    model.compile(
        keras.optimizers.Adam(1e-4 if name in ("pwc", "flownetc") else 1e-3), jit_compile=False
    )
    batch = tf.data.Dataset.from_tensors(shifted_pairs(48, 64))
    errors = model.fit(batch, epochs=10, verbose=0, shuffle=False).history["epe"]
    assert min(errors[-3:]) < 0.6 * errors[0]


@pytest.mark.parametrize("name", ["pwc", "raft-convex"])
def test_xla_takes_the_gradient_in_mixed_precision(name):
    model = shared(name).clone(dtype="mixed_bfloat16")
    frames, true, _ = shifted_pairs(20, 30)

    @tf.function(jit_compile=True)
    def gradients(frames):
        with tf.GradientTape() as tape:
            loss = losses.sequence(true, model.predictions(frames, training=True))
        return tape.gradient(loss, model.trainable_weights)

    assert "custom-call" in gradients.experimental_get_compiler_ir(frames)("hlo")
    traced = gradients.get_concrete_function(frames)
    assert all(gradient.dtype == tf.float32 for gradient in traced.structured_outputs)


def test_a_saved_model_resumes_with_its_loss_metrics_and_optimizer(tmp_path):
    model = Tiny()
    model.compile("adam", losses.Sequence(0.5), metrics=[metrics.OutlierRate()], jit_compile=True)
    example = shifted_pairs(8, 8)
    model.train_on_batch(*example)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.loss.gamma, int(loaded.optimizer.iterations)) == (0.5, 1)
    assert set(loaded.train_on_batch(*example, return_dict=True)) == {"loss", "outliers"}


@pytest.mark.parametrize("loss", [losses.EndPoint(), "mae"])
def test_other_losses_judge_the_final_flow_on_valid_pixels(loss):
    model = shared("pwc").clone()
    frames, true, valid = shifted_pairs(16, 16)
    true[:, :8], valid[:, :8] = np.nan, False
    model.compile(loss=loss, run_eagerly=True)
    scores = model.test_on_batch(frames, true, valid, return_dict=True)
    difference = (model(frames) - true)[:, 8:]
    error = np.linalg.norm(difference, axis=-1).mean()
    assert scores["epe"] == pytest.approx(error, rel=1e-4)
    expected = np.abs(difference).mean() / 2 if loss == "mae" else error
    assert scores["loss"] == pytest.approx(expected, rel=1e-4)


def test_unlabelled_frames_need_the_unsupervised_loss():
    model = shared("raft-small").clone(iterations=1)
    example = shifted_pairs(24, 32)
    first, second = example[0]
    unlabelled = tf.data.Dataset.from_tensors(example[:1])
    model.compile(run_eagerly=True)
    with pytest.raises(ValueError, match="Unsupervised"):
        model.fit(unlabelled, verbose=0, shuffle=False)

    both_ways = model.predictions([first, second]), model.predictions([second, first])
    expected = losses.Unsupervised()((first, second), both_ways)
    model.compile(loss=losses.Unsupervised(), run_eagerly=True)
    labelled = tf.data.Dataset.from_tensors(example)
    history = model.fit(
        unlabelled, validation_data=labelled, epochs=2, verbose=0, shuffle=False
    ).history
    assert set(history) == {"loss", "val_loss", "val_epe"}
    assert history["loss"][0] == pytest.approx(float(expected), rel=1e-3)


def test_estimate_takes_bytes_floats_grey_and_batches():
    model = shared("raft-small")
    first, second = (np.uint8(255 * frame[0, ..., 0]) for frame in shifted_pairs(16, 24)[0])
    as_floats = [np.repeat(frame[None, ..., None] / 255, 3, -1) for frame in (first, second)]
    expected = model(as_floats, iterations=1).numpy()
    flow = models.estimate(model, first, second, iterations=1)
    assert isinstance(flow, np.ndarray)
    np.testing.assert_allclose(flow, expected[0], atol=1e-4)
    np.testing.assert_allclose(
        models.estimate(model, *as_floats, iterations=1), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (np.full((8, 8, 3), 255.0), ValueError, "from 255 to 255"),
        (np.full((8, 8, 3), np.nan), ValueError, "from nan"),
        (np.zeros((8, 8, 3), int), TypeError, "int64"),
        (np.zeros((3, 8, 8)), ValueError, r"\(3, 8, 8\)"),
        (np.zeros((8, 9, 3)), ValueError, "differ in size"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), ValueError, "past the limit"),
    ],
)
def test_estimate_refuses_bad_frames(second, error, message):
    with pytest.raises(error, match=message):
        models.estimate(shared("raft-small"), np.zeros((8, 8, 3)), second)


def test_the_cpu_optimiser_accepts_the_gradient_of_a_hidden_layer(capfd):
    with tf.device("/CPU:0"):
        layer = hidden_layer(3, 4)

        @tf.function
        def gradient(image):
            with tf.GradientTape() as tape:
                loss = layer(image) ** 2
            return tape.gradient(loss, layer.kernel)

        assert np.any(gradient(tf.ones([1, 8, 8, 3])))
    assert "remapper failed" not in capfd.readouterr().err
