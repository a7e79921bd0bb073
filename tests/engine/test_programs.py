"""How a job runs. Here the CPU says that it is a GPU, and the policy is the real one."""

import subprocess
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe

from tests.engine.tiny import CLIP, Tiny, eagerly
from tf_flowops import _engine, _native, models
from tf_flowops._engine import devices, functions, programs
from tf_flowops._engine.state import State
from tf_flowops._native import onednn, tf_internals
from tf_flowops.clips._blend import trained_blend


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: True)
    monkeypatch.setattr(devices, "_capability", lambda name: (9, 0))
    monkeypatch.setattr(_native, "cuda_architectures", (90,))


@pytest.fixture
def ran(monkeypatch):
    """How the model ran each time. Compilations wait until `ran.compiler` is set."""
    ways = type("Ways", (list,), {"compiler": threading.Event()})()
    execute = tf_internals.execute

    def noted(name, count, inputs, *attributes):
        if name == "_XlaCompile":
            assert ways.compiler.wait(60)
        results = execute(name, count, inputs, *attributes)
        if results and results[0].dtype == tf.bool and inputs[-1].dtype == tf.resource:
            ways.append("xla" if name == "XlaLaunch" else "graph")
        return results

    monkeypatch.setattr(tf_internals, "execute", noted)
    yield ways
    ways.compiler.set()
    _engine.compilations_done()


def test_calls_go_on_while_xla_compiles_and_nothing_is_traced_again(gpu, ran):
    model = Tiny()
    estimator = models.Estimator(model, half=False)
    flows = [estimator(*CLIP[:2]) for _ in range(40)]
    ran.compiler.set()
    _engine.compilations_done()
    flows.append(estimator(*CLIP[:2]))
    assert ran == ["graph"] * 40 + ["xla"] and model.traces.qsize() == 1
    np.testing.assert_allclose(flows, [eagerly(model, *CLIP[:2])] * 41, atol=1e-5)


@pytest.mark.parametrize(
    ("capability", "options", "total", "way"),
    [
        ((9, 0), {}, 255, "graph"),
        ((9, 0), {}, 256, "xla"),
        ((9, 0), {"xla": False}, 1000, "graph"),
        (None, {}, 1000, "graph"),
        (None, {"xla": True}, 1, "xla"),
    ],
)
def test_the_device_and_the_length_decide(gpu, ran, monkeypatch, capability, options, total, way):
    monkeypatch.setattr(devices, "_capability", lambda name: capability)
    ran.compiler.set()
    model = Tiny()
    results = models.Estimator(model, **options).stream(CLIP[:3], total=total, read_ahead=False)
    next(results)
    _engine.compilations_done()
    flow = next(results).forward
    assert ran[-1] == way
    np.testing.assert_allclose(flow, eagerly(model, *CLIP[1:3]), atol=0.01)


@pytest.mark.parametrize(
    ("total", "scale", "way"), [(63, 16, "graph"), (64, 16, "xla"), (64, 15, "graph")]
)
def test_a_cpu_compiles_long_jobs_of_our_own_networks(ran, monkeypatch, total, scale, way):
    monkeypatch.setattr(Tiny, "__module__", "tf_flowops.models")
    monkeypatch.setattr(devices, "_capability", lambda name: None)
    ran.compiler.set()
    results = models.Estimator(Tiny(), scale=scale).stream(CLIP, total=total, read_ahead=False)
    next(results)
    _engine.compilations_done()
    next(results)
    assert ran[-1] == way


def test_with_op_determinism_the_same_call_is_the_first_to_get_xla(gpu, ran, op_determinism):
    ran.compiler.set()
    estimator = models.Estimator(Tiny())
    for _ in range(18):
        estimator(*CLIP[:2])
    assert ran == ["graph"] * 16 + ["xla"] * 2


def test_no_compiled_program_runs_while_another_compiles(gpu, ran):
    ran.compiler.set()
    model = Tiny()
    models.estimate(model, *CLIP[:2], xla=True)
    ran.compiler.clear()
    next(models.Estimator(model).stream_pairs([CLIP[:2, :8]], total=1000))
    while not programs._under_way:
        pass
    models.estimate(model, *CLIP[:2])
    assert ran == ["xla", "graph", "graph"]


def test_a_program_on_disk_needs_no_graph_unless_a_model_is_compiling(gpu, ran, monkeypatch):
    def first_flow(model):
        return next(models.Estimator(model, half=False).stream(CLIP[:2], total=1000)).forward

    ran.compiler.set()
    monkeypatch.setattr(programs, "is_on_disk", lambda name: True)
    model = Tiny()
    np.testing.assert_allclose(first_flow(model), eagerly(model, *CLIP[:2]), atol=1e-5)
    assert set(ran) == {"xla"}
    with programs._compiling(is_slow=True):
        first_flow(Tiny())
    assert ran[-1] == "graph"


def test_what_xla_refuses_stays_a_graph_unless_xla_was_asked_for(gpu, ran):
    ran.compiler.set()
    model = Tiny(counts_frames=True)
    estimator = models.Estimator(model, half=False)
    for _ in range(2):
        list(estimator.stream(CLIP[:2], total=1000))
        _engine.compilations_done()
    assert set(ran) == {"graph"}
    with pytest.raises(tf.errors.InvalidArgumentError, match="PyFunc"):
        models.estimate(model, *CLIP[:2], xla=True, half=False)


def test_a_compiled_program_that_fails_gives_way_to_the_graph(gpu, ran, monkeypatch):
    def fail(*_):
        ran.append("failed")
        raise tf.errors.InternalError(None, None, "no")

    ran.compiler.set()
    monkeypatch.setattr(functions.Function, "run_compiled", fail)
    estimator = models.Estimator(Tiny())
    next(estimator.stream_pairs([CLIP[:2]], total=1000))
    _engine.compilations_done()
    estimator(*CLIP[:2])
    estimator(*CLIP[:2])
    assert ran.count("failed") == 1 and ran.count("graph") == 3


def test_half_precision_is_declared_and_sees_new_weights(gpu, monkeypatch):
    def is_rounded(model, **options):
        flow = models.estimate(model, *CLIP[:2], **options)
        np.testing.assert_allclose(flow, eagerly(model, *CLIP[:2]), atol=0.01)
        return np.array_equal(flow, np.float16(flow))

    model = Tiny()
    assert is_rounded(model) and not is_rounded(model, half=False)
    model.set_weights([-weight for weight in model.get_weights()])
    assert is_rounded(model)
    model.safe_in_half = False
    assert not is_rounded(model)
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: False)
    assert not is_rounded(Tiny())


def test_our_networks_stream_in_half_precision_with_xla(gpu, ran):
    ran.compiler.set()
    model = models.PRESETS["quick"].network(iterations=1)
    _, result = models.Estimator(model, xla=True).stream(CLIP[:3])
    difference = np.abs(result.forward - eagerly(model, *CLIP[1:3])).mean()
    assert 1e-6 < difference < 0.01 and set(ran) == {"xla"}


def test_a_change_that_a_clone_would_lose_keeps_float32(gpu):
    model = Tiny()
    model.features.activation = keras.activations.tanh
    flow = models.estimate(model, *CLIP[:2])
    np.testing.assert_allclose(flow, eagerly(model, *CLIP[:2]), atol=1e-5)


@pytest.mark.parametrize("name", [*models.TRAINED, "raft-small-convex"])
def test_our_models_have_a_twin_in_half_precision_and_traces_that_can_be_stored(name):
    model = models.load(name) if name in models.TRAINED else models.PRESETS[name].network()
    model.iterations = 3
    state = State(model)
    assert state.is_portable and model.safe_in_half
    assert State(model.clone(dtype="mixed_float16")).likeness == state.likeness


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_stream_goes_on_in_float32_after_an_overflow(gpu, batch_size):
    model = Tiny()
    model.set_weights([np.full([3, 3, 3, 2], 1e4), np.zeros(2)])
    clip = [*CLIP[:3] // 100, *CLIP[3:5], *CLIP[:4] // 100]
    results = list(models.Estimator(model, batch_size=batch_size).stream(clip))
    for number, (result, *pair) in enumerate(zip(results, clip[:-1], clip[1:], strict=True)):
        rounding = 1 if 2 <= number <= 4 else 8  # of float32, and of float16
        np.testing.assert_allclose(result.forward, eagerly(model, *pair), atol=rounding)


def test_frames_out_of_range_are_refused_and_cost_no_half_precision(gpu):
    model = Tiny()
    with pytest.raises(ValueError, match="second must hold floats"):
        models.estimate(model, CLIP[0], CLIP[1] * 1e4)
    flow = models.estimate(model, *CLIP[:2])
    np.testing.assert_array_equal(flow, np.float16(flow))


class Branching(keras.Model):
    """Calls a function inside, and closes over a tensor between two variables."""

    def __init__(self):
        super().__init__()
        self.one, self.other = keras.layers.Conv2D(2, 3, padding="same"), keras.layers.Dense(2)
        self.offset = tf.random.normal(CLIP.shape[1:-1])[..., None]

    def call(self, inputs):
        flow = self.other(self.one(inputs[0]) + self.offset)
        return tf.cond(tf.reduce_mean(inputs[1]) > 0, lambda: flow + 1, lambda: flow)


@pytest.mark.parametrize("way", ["usual", "without AVX-512", "without private names"])
@pytest.mark.parametrize("xla", [False, True])
def test_every_way_to_call_a_trace_gives_the_models_flow(monkeypatch, way, xla):
    if way == "without AVX-512":
        monkeypatch.setattr(onednn, "crawls", lambda: True)
    monkeypatch.setattr(tf_internals, "calls_by_name", way != "without private names")
    model = Branching()
    expected = eagerly(model, *CLIP[:2])
    np.testing.assert_allclose(models.estimate(model, *CLIP[:2], xla=xla), expected, atol=1e-5)


def test_a_stored_trace_serves_other_weights_and_damage_only_costs_time(monkeypatch, tmp_path):
    monkeypatch.setenv("TF_FLOWOPS_CACHE", str(tmp_path))
    traces = []
    monkeypatch.setattr(programs, "trace", lambda *work: traces.append(0) or functions.trace(*work))

    def check(model):
        expected = eagerly(model, *CLIP[:2])
        np.testing.assert_allclose(models.estimate(model, *CLIP[:2]), expected, atol=1e-3)
        return len(traces)

    def cascade():
        return models.PRESETS["quick"].network(iterations=1)

    assert check(cascade()) == 1 and check(cascade()) == 1
    (file,) = tmp_path.glob("traces/*")
    file.write_bytes(file.read_bytes()[:-1])
    model = cascade()
    assert check(model) == 2
    model.iterations = 4
    assert check(model) == 3
    assert check(Tiny()) == 4 and len(list(tmp_path.glob("traces/*"))) == 2


CONVOLVING = """
import keras
import numpy as np
import tensorflow as tf
from tf_flowops import models
frame = np.zeros([16, 16], np.uint8)
frames = [keras.Input((16, 16, 3)) for _ in range(2)]
flow = keras.layers.Conv2D(2, 3, padding="same")(keras.layers.Conv2D(32, 1)(frames[0] - frames[1]))
models.estimate(keras.Model(frames, flow), frame, frame)

model, frames = models.PRESETS["quick"].network(iterations=1), [tf.zeros([1, 16, 16, 3])] * 2
model(frames)

@tf.function(autograph=False)
def gradients():
    with tf.GradientTape() as tape:
        return tape.gradient(model(frames), model.trainable_weights)

gradients()
"""


def test_no_convolution_takes_onednns_reference_kernel(monkeypatch):
    settings = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    for name, value in (settings | {"CUDA_VISIBLE_DEVICES": ""}).items():
        monkeypatch.setenv(name, value)
    done = subprocess.run([sys.executable, "-c", CONVOLVING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "convolution,ref:any,forward" not in done.stdout


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (keras.layers.Conv2D, {"dilation_rate": (2, 1), "activation": "relu"}),
        (keras.layers.Conv2D, {"strides": (4, 1), "padding": "same", "use_bias": False}),
        (keras.layers.Conv2DTranspose, {"strides": 2, "padding": "same"}),
    ],
)
def test_a_layer_that_is_spared_onednns_slow_kernel_is_the_same(monkeypatch, kind, options):
    layer, images = kind(2, (4, 3), bias_initializer="ones", **options), np.float32(CLIP) / 255
    expected = layer(images)
    monkeypatch.setattr(onednn, "crawls", lambda: True)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    onednn.spare(layer)
    np.testing.assert_allclose(layer(images), expected, atol=1e-5)
    traced = functions.trace(layer, [tf.TensorSpec(images.shape)])
    assert not any("Conv3D" in node.op for node in traced.nodes)  # since XLA may compile it


@pytest.mark.parametrize("channels", [1, 4])
def test_a_stream_runs_no_eager_op_on_its_threads(gpu, monkeypatch, channels):
    """On a GPU, TensorFlow can swap the arguments of an op that two threads run at once."""
    estimator = models.Estimator(Tiny(), batch_size=2, scale=0.5, half=False)
    frames = [np.repeat(frame[..., :1], channels, -1) for frame in CLIP]
    execute, ops = pywrap_tfe.TFE_Py_FastPathExecute, []

    def noted(context, op, *arguments):
        if threading.current_thread() is not threading.main_thread():
            ops.append(op)
        return execute(context, op, *arguments)

    monkeypatch.setattr(pywrap_tfe, "TFE_Py_FastPathExecute", noted)
    trained_blend.cache_clear()
    results = list(estimator.stream(frames, total=1000, backward=True, picture=True))
    between = list(estimator.interpolate(((frame, [0.5]) for frame in frames), cuts=False))
    _engine.compilations_done()
    assert len(results) == len(between) == len(frames) - 1
    assert set(ops) <= {"Identity"}  # which asks for the device
