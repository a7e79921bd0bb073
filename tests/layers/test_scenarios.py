"""What a new user does with the ops, where comparable libraries let them down."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_flowops as flowops
from tests.stored.record import example_inputs, model_of_every_layer
from tests.support.harness import assert_all_close, assert_close, differentiate, normal

ROOT = Path(__file__).parents[2]


def every_function(ops, first, second, flow):
    """All of `ops` (ours, or their twins) on maps of 4 channels, as one vector."""
    kernel = flowops.SparseKernel([1.0, -2.0, 3.0], [0, 2, 3], [0, 13, 22], (3, 3, 4, 2))
    results = [
        ops.correlation(first, second, 1),
        ops.spatial_correlation(first, second, kernel_size=3, padding=1, patch_size=3),
        ops.backward_warp(first, flow, border="clamp"),
        ops.sample(first, flow),
        ops.softsplat(first, flow, second[..., :1], mode="softmax"),
        ops.forward_warp(flow),
        ops.downsample(first, 1),
        ops.prroi_pool(first, [[0, -0.5, -0.25, 3, 2]], 2),
        ops.CorrelationPyramid(first, second, 2, 1)(flow),
        ops.convex_upsample(flow, tf.tile(second, [1, 1, 1, 9]), 2),
        ops.sparse_conv2d(first, kernel, padding="same"),
    ]
    return tf.concat([tf.reshape(result, [-1]) for result in results], 0)


def maps(*size):
    return [normal(*size, 4), normal(*size, 4, seed=1), normal(*size, 2, scale=0.4)]


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (7, 1)])
def test_maps_of_one_row_or_column(device, size):
    inputs = maps(2, *size)
    incoming = normal(*every_function(flowops, *inputs).shape)
    got = differentiate(lambda *x: every_function(flowops, *x), inputs, incoming)
    with tf.device("/CPU:0"):
        exact = map(np.float64, inputs)
        want = differentiate(lambda *x: every_function(flowops.reference, *x), exact, incoming)
    assert_all_close(got, want)


def test_our_functions_train_under_xla_inside_a_users_own_layer_and_loss(device):
    class Shifted(keras.layers.Layer):
        def build(self, _):
            self.shift = self.add_weight([2], initializer=keras.initializers.Constant(0.25))

        def call(self, image):
            return flowops.backward_warp(image, tf.zeros_like(image[..., :2]) + self.shift)

    def mismatch(wanted, got):
        return -tf.reduce_mean(flowops.correlation(wanted, got, 0))

    image = normal(2, 8, 8, 4)
    shifts = []
    for jit_compile in (True, False):
        model = keras.Sequential([keras.Input((8, 8, 4)), Shifted()])
        model.compile(keras.optimizers.SGD(0.5), mismatch, jit_compile=jit_compile)
        model.train_on_batch(image, np.roll(image, -1, axis=2))
        assert model.jit_compile == jit_compile
        shifts.append(model.get_weights()[0])
    assert shifts[0][0] > 0.4  # towards the true shift of 1
    assert_close(*shifts)


def test_every_layer_runs_under_xla_and_reloads_after_only_the_import(tmp_path):
    model = model_of_every_layer()
    model.compile(jit_compile=True)
    outputs = model.predict_on_batch(example_inputs())
    assert model.jit_compile
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "inputs.npz", *example_inputs())
    run_in_a_new_process(
        """
import sys, keras, numpy as np, tf_flowops
model = keras.saving.load_model(f"{sys.argv[1]}/model.keras")
np.savez(f"{sys.argv[1]}/outputs.npz", *model(list(np.load(f"{sys.argv[1]}/inputs.npz").values())))
""",
        tmp_path,
    )
    assert_all_close(list(np.load(tmp_path / "outputs.npz").values()), outputs)


def test_a_second_device_agrees_with_the_first_alone_and_under_mirrored_strategy():
    run_in_a_new_process(f"from {__name__} import compare_two_devices as run; run()")


def compare_two_devices():
    """Uses two GPUs, or else the halves of one GPU or of the CPU."""
    gpus = tf.config.list_physical_devices("GPU")
    if len(gpus) < 2:
        (whole,) = gpus or tf.config.list_physical_devices("CPU")
        half = tf.config.LogicalDeviceConfiguration(512 if gpus else None)
        tf.config.set_logical_device_configuration(whole, [half, half])
    devices = [each.name for each in tf.config.list_logical_devices("GPU" if gpus else "CPU")][:2]

    def step():
        inputs = maps(2, 9, 11)
        incoming = tf.ones_like(every_function(flowops, *inputs))
        return differentiate(lambda *x: every_function(flowops, *x), inputs, incoming)

    want = step()
    with tf.device(devices[1]):
        got = step()
    assert got[0].device.endswith(devices[1])
    strategy = tf.distribute.MirroredStrategy(devices)
    mirrored = tf.function(lambda: strategy.run(step), autograph=False)()
    for results in (got, *strategy.experimental_local_results(mirrored)):
        assert_all_close(results, want)


def run_in_a_new_process(code, *arguments):
    exact = (
        "import tensorflow as tf; tf.config.experimental.enable_tensor_float_32_execution(False)\n"
    )
    subprocess.run([sys.executable, "-c", exact + code, *arguments], check=True, cwd=ROOT)


@pytest.mark.parametrize("size", [(436, 1024), (375, 1242)], ids=["Sintel", "KITTI"])
def test_the_shipped_model_takes_the_benchmarks_sizes(size):
    frame = np.random.default_rng(0).random((*size, 3), np.float32)
    flow = flowops.models.estimate(flowops.models.load(), frame, frame)
    assert flow.shape == (*size, 2)
    assert np.abs(flow).mean() < 0.5
