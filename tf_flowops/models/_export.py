"""Exports that run without this package."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.files import PathLike, as_path
from tf_flowops._core.keras_internals import add_to_archive
from tf_flowops._native.tf_internals import separate_traces
from tf_flowops.models._base import FRAMES_SIGNATURE, FlowModel
from tf_flowops.models._twins import twins


def export_portable(
    model: Callable[..., Any], path: PathLike, input_signature: Sequence[Any] | None = None
) -> None:
    """Writes a SavedModel for inference in which every op of ours is its `reference` twin.

    It loads with only TensorFlow, as `tf.saved_model.load(path).serve(inputs)`, and converts to
    LiteRT. The model itself keeps its native ops.

    Args:
        model: A built Keras model or layer, a `tf.Module`, or a function of tensors. It may reach
            our ops in any way: through layers, functions, `compat` or the toolkit.
        path: The folder to write.
        input_signature: For each argument of `model`, a `tf.TensorSpec` or a list or dict of them.
            A Functional or Sequential model defaults to its inputs, and a flow model to
            `[first, second]` of any size.
    """
    folder = as_path(path)
    if input_signature is None:
        input_signature = [_own_inputs(model)]

    with twins(), separate_traces():
        serve = tf.function(lambda *inputs: model(*inputs), input_signature, autograph=False)
        traced = serve.get_concrete_function()
    if native := _native_ops(traced.graph):
        raise ValueError(
            f"the model holds {', '.join(sorted(native))} in a graph that cannot be traced again, "
            "such as a loaded SavedModel: export from the Keras model or the Python function"
        )
    archive = keras.export.ExportArchive()
    if isinstance(model, keras.Layer):
        archive.track(model)
    outputs, specs = traced.structured_outputs, list(input_signature)
    if all(len(path) < 2 and tf.is_tensor(x) for path, x in keras.tree.flatten_with_path(outputs)):
        archive.add_endpoint("serve", lambda *inputs: traced(*inputs), specs)
    else:
        archive.add_endpoint("serving_default", lambda *inputs: _by_path(traced(*inputs)), specs)
        add_to_archive(archive, "serve", tf.function(lambda *inputs: traced(*inputs), specs))
    # Custom gradients would be traced later, on the native ops.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    archive.write_out(str(folder), options, verbose=False)


def _by_path(outputs: Any) -> dict[str, tf.Tensor]:
    """A signature cannot nest its outputs, so `["flow"][0]` becomes "flow_0"."""
    leaves = keras.tree.flatten_with_path(outputs)
    return {"_".join(map(str, path)): leaf for path, leaf in leaves if leaf is not None}


def _own_inputs(model: object) -> Any:
    if isinstance(model, FlowModel):
        return FRAMES_SIGNATURE
    if isinstance(model, keras.Sequential) and model.built:
        model = keras.Model(model.inputs[0], model.outputs)
    if not isinstance(model, keras.Function):
        raise ValueError(
            f"input_signature is needed for {type(model).__name__}, which declares no inputs: "
            "give a list with a tf.TensorSpec, or a list of them, for each argument"
        )
    return keras.tree.map_structure(
        lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name), model.input
    )


def _native_ops(graph: tf.Graph) -> set[str]:
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    return {node.op for body in bodies for node in body if node.op.startswith("FlowOps")}
