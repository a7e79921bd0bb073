"""SavedModels in new processes, and portable exports there and in LiteRT."""

import functools
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_flowops
from tests.models.helpers import MAKERS, shifted_pairs
from tests.stored.record import example_inputs, model_of_every_layer
from tests.support.harness import assert_all_close, assert_close, normal
from tf_flowops import export_portable, geometry, interpolation, layers, models, pruning
from tf_flowops.compat import softsplat, unflow

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")

# Serves each folder on its inputs.npz, and writes outputs.npz there.
SERVER = """
import sys
import numpy as np
import tensorflow as tf

tf.config.experimental.enable_tensor_float_32_execution(False)
for folder in sys.argv[1:]:
    served = tf.saved_model.load(folder)
    outputs = served.serve(list(np.load(f"{folder}/inputs.npz").values()))
    np.savez(f"{folder}/outputs.npz", *tf.nest.flatten(outputs))
"""
WITHOUT_US = "import sys; sys.modules['tf_flowops'] = None"


def serve_in_a_new_process(prelude, inputs_by_folder):
    for folder, inputs in inputs_by_folder.items():
        np.savez(folder / "inputs.npz", *inputs)
    command = [sys.executable, "-c", prelude + SERVER, *inputs_by_folder]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return [list(np.load(folder / "outputs.npz").values()) for folder in inputs_by_folder]


def specs(inputs):
    return [tf.TensorSpec(np.shape(x), name=f"input_{i}") for i, x in enumerate(inputs)]


def litert(folder):
    """The converter's defaults allow only builtin ops."""
    converted = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    return tf.lite.Interpreter(model_content=converted)


def run_litert(interpreter, inputs):
    named = {spec.name: np.asarray(x) for spec, x in zip(specs(inputs), inputs, strict=True)}
    outputs = interpreter.get_signature_runner("serving_default")(**named)
    return [outputs[f"output_{index}"] for index in range(len(outputs))]


def test_a_saved_model_of_native_ops_reloads_in_a_new_process(tmp_path):
    model, inputs = model_of_every_layer(), example_inputs()
    model.export(tmp_path, input_signature=[specs(inputs)], verbose=False)
    assert b"FlowOpsCorrelation" in (tmp_path / "saved_model.pb").read_bytes()
    [outputs] = serve_in_a_new_process("import tf_flowops", {tmp_path: inputs})
    assert_all_close(outputs, model(inputs))


def test_portable_exports_run_with_only_tensorflow(tmp_path):
    shipped, every_layer = models.load().clone(iterations=2), model_of_every_layer()
    frames, inputs = list(shifted_pairs(37, 50)[0]), example_inputs()
    export_portable(shipped, tmp_path / "shipped")
    export_portable(every_layer, tmp_path / "layers")
    [flow], outputs = serve_in_a_new_process(
        WITHOUT_US, {tmp_path / "shipped": frames, tmp_path / "layers": inputs}
    )
    np.testing.assert_allclose(flow, shipped(frames), atol=1e-3)
    assert_all_close(outputs, every_layer(inputs))


def test_our_models_export_named_frames_of_any_size(tmp_path):
    model = models.RAFT("small", iterations=1)
    model(shifted_pairs(16, 16)[0])
    model.export(tmp_path, verbose=False)
    first, second = shifted_pairs(24, 40, count=2)[0]
    served = tf.saved_model.load(tmp_path)
    flow = served.signatures["serving_default"](first=first, second=second)["output_0"]
    np.testing.assert_allclose(flow, model([first, second]), atol=1e-4)


def test_nested_outputs_are_served_as_they_are_and_named_by_their_paths(tmp_path):
    image = keras.Input((4, 4, 3), name="image")
    half = layers.Downsample()(image)
    model = keras.Model(image, {"flow": [half, 2 * half], "other": keras.layers.Dense(1)(image)})
    export_portable(model, tmp_path)
    served, given = tf.saved_model.load(tmp_path), tf.random.uniform([1, 4, 4, 3])
    expected, is_close = model(given), functools.partial(np.testing.assert_allclose, atol=1e-5)
    tf.nest.map_structure(is_close, served.serve(given), expected)
    named = served.signatures["serving_default"](image=given)
    assert sorted(named) == ["flow_0", "flow_1", "other"]
    is_close(named["flow_1"], expected["flow"][1])


def test_every_layer_runs_in_litert(tmp_path):
    model, inputs = model_of_every_layer(), example_inputs()
    export_portable(model, tmp_path, [specs(inputs)])
    interpreter = litert(tmp_path)
    assert_all_close(run_litert(interpreter, inputs), model(inputs))

    inputs[2][0, :4, 0, 0] = np.nan, np.inf, -np.inf, 1e30
    outputs = zip(model.outputs, run_litert(interpreter, inputs), model(inputs), strict=True)
    for output, got, want in outputs:
        if output.shape[-1] != 2:  # those that enlarge the flow pass such values on
            assert_close(got, want)


@pytest.mark.parametrize("name", ["shipped", "raft-convex", "pwc"])
def test_a_flow_model_runs_in_litert(tmp_path, name):
    model = models.load().clone(iterations=2) if name == "shipped" else MAKERS[name]()
    frames = list(shifted_pairs(37, 50)[0])
    export_portable(model, tmp_path, [specs(frames)])
    interpreter = litert(tmp_path)
    [flow] = run_litert(interpreter, frames)
    np.testing.assert_allclose(flow, model(frames), atol=1e-3)
    if name == "raft-convex":  # its 5 x 7 coarse pixels, all against all
        shapes = [tuple(tensor["shape"]) for tensor in interpreter.get_tensor_details()]
        assert shapes.count((1, 35, 35)) == 1


def look_up(inputs):
    first, second, coords = inputs
    return tf_flowops.CorrelationPyramid(first, second, 6, (1, 2))(coords)


def lookup_inputs(height, width):
    coords = np.random.default_rng(0).uniform(-4, width + 4, (2, height, width, 2)).astype("f")
    return [*normal(2, 2, height, width, 3), coords]


def test_a_portable_lookup_is_right_on_small_and_large_maps(tmp_path):
    any_size = [tf.TensorSpec([None, None, None, channels]) for channels in (3, 3, 2)]
    export_portable(look_up, tmp_path, [any_size])
    served = tf.saved_model.load(tmp_path)
    # All pairs of the larger maps would take 65 GB.
    for inputs in lookup_inputs(5, 7), lookup_inputs(299, 301):
        assert_close(served.serve(inputs), look_up(inputs))


def test_a_large_lookup_in_litert_holds_no_volume(tmp_path):
    inputs = lookup_inputs(23, 30)
    export_portable(look_up, tmp_path, [specs(inputs)])
    interpreter = litert(tmp_path)
    assert_close(run_litert(interpreter, inputs)[0], look_up(inputs))
    assert max(np.prod(x["shape"]) for x in interpreter.get_tensor_details()) < (23 * 30) ** 2


def test_other_options_and_the_toolkit_are_portable(tmp_path):
    kernel = tf_flowops.SparseKernel.from_dense(np.maximum(normal(3, 3, 2, 4), 0))

    def function(inputs):
        first, second, flow, _ = inputs
        image, other, motion = (tf.transpose(x, (0, 3, 1, 2)) for x in (first, second, flow))
        sparse = tf_flowops.sparse_conv2d
        return [
            tf_flowops.correlation(first, second, (0, 1), offset=(0, -1), groups=2),
            unflow.correlation(image, other, kernel_size=3, max_displacement=2, pad=1),
            tf_flowops.CorrelationPyramid(first, second, 2, (0, 2), pool=(1, 2))(flow),
            tf_flowops.softsplat(first, flow, second[..., :1] ** 2, mode="linear"),
            softsplat.softsplat(image, motion, None, "sum"),
            softsplat.softsplat(image, motion, None, "avg"),
            softsplat.softsplat(image, motion, other[:, :1] ** 2, "linear-zeroeps"),
            softsplat.softsplat(image, motion, other[:, :1] - 16, "soft"),
            softsplat.softsplat(image, motion, other[:, :1] - 16, "soft-clipeps"),
            softsplat.softsplat(image, motion, other[:, :1] + 100, "soft"),
            sparse(first, kernel, flow[0, 0, :4, 0], strides=2, padding=(1, 2), groups=2),
            sparse(first, kernel, padding="same", dilations=2, groups=2, relu=True),
            tf_flowops.prroi_pool(first, [[1, 5.3, 2.1, 5.5, 2.3], [-1, 0, 0, 4, 4]], 2),
            geometry.compose(flow, flow),
            interpolation.interpolate(first, second, flow, -flow),
        ]

    inputs = example_inputs()
    export_portable(function, tmp_path, [specs(inputs)])
    assert_all_close(run_litert(litert(tmp_path), inputs), function(inputs))


def test_a_pruned_sequential_model_exports_with_its_own_inputs(tmp_path):
    dense = keras.Sequential(
        [keras.Input((None, None, 4)), keras.layers.Conv2D(3, 3), layers.Downsample(2)]
    )
    model, image = pruning.sparsify(dense, 0.5, algorithm="dense"), normal(1, 6, 8, 4)
    export_portable(model, tmp_path)
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(image), model(image))


def test_functions_inside_a_model_keep_their_native_and_portable_traces_apart(tmp_path):
    class Drift(tf.Module):
        def __init__(self):
            self.flow = tf.Variable(normal(1, 6, 8, 2))

        @tf.function
        def __call__(self, image):
            for _ in tf.range(2):
                image = tf_flowops.backward_warp(image, self.flow)
            return image

    model, image = Drift(), tf.constant(normal(1, 6, 8, 3))

    def is_native():
        graph = tf.function(lambda x: model(x)).get_concrete_function(image).graph
        return "FlowOpsWarp" in str(graph.as_graph_def())

    assert is_native()
    export_portable(model, tmp_path, specs([image]))
    assert is_native()
    assert b"FlowOps" not in (tmp_path / "saved_model.pb").read_bytes()
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(image), model(image))


def test_what_cannot_be_exported_is_refused_and_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="input_signature is needed for Downsample"):
        export_portable(layers.Downsample(), tmp_path / "out")
    loaded = tf.saved_model.load(Path(__file__).parents[1] / "stored/0.1.0/saved_model")
    with pytest.raises(ValueError, match=r"FlowOpsWarp in a graph that cannot be traced again"):
        export_portable(loaded.serve, tmp_path / "out", [specs(example_inputs())])
    assert not (tmp_path / "out").exists()
