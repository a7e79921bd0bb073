"""A traced function, which runs as a graph or with XLA, and can be kept on disk."""

import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_flowops._native import onednn, tf_internals

FunctionDefLibrary = type(tf.compat.v1.GraphDef().library)
_CAPTURED = "_flowops_captured"


def trace(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Any:
    """A `Function`, or a `TfFunction` where TensorFlow lacks what that needs."""
    with onednn.as_images():
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    if not tf_internals.calls_by_name:
        return TfFunction(traced)
    nested = traced.graph.as_graph_def().library.function
    library = FunctionDefLibrary(function=[traced.function_def, *nested])
    main, captured = library.function[0], traced.captured_inputs
    # XLA takes the variables last.
    order = sorted(range(len(captured)), key=lambda place: captured[place].dtype == tf.resource)
    arguments = list(traced.function_def.signature.input_arg)[len(specs) :]
    del main.signature.input_arg[len(specs) :]
    main.signature.input_arg.extend(arguments[place] for place in order)
    main.ClearField("arg_attr")
    _name_by_content(library, specs)
    return Function(library, [captured[place] for place in order], traced)


class Function:
    """Goes round `tf.function`, which cannot compile without running, or be stored in a moment.

    Attributes:
        captured: the tensors, and then the variables' handles, that the function closes over.
    """

    def __init__(self, library: Any, captured: list[tf.Tensor], traced: Any = None) -> None:
        # The trace keeps alive the Python functions that the graph calls.
        self._library, self.captured, self._traced = library, captured, traced
        outputs = traced and traced.structured_outputs
        is_flat = isinstance(outputs, list) and all(map(tf.is_tensor, outputs))
        self._structure = None if is_flat else outputs
        for definition in library.function:
            tf_internals.add_function(definition)
            name = definition.signature.name
            weakref.finalize(self, tf_internals.remove_function, name).atexit = False
        signature = library.function[0].signature
        self.name, self._results = signature.name, [each.type for each in signature.output_arg]
        self._arguments = [each.type for each in signature.input_arg]
        tensors = [dtype for dtype in self._arguments if dtype != tf.resource]
        variables = len(self._arguments) - len(tensors)
        self._for_xla: list[Any] = ["function", self.name, "Nresources", variables]
        self._for_xla += ["Tconstants", [], "Targs", tensors]
        # Grappler would take as long as tracing, and gain a few percent.
        self._as_graph = "executor_type", "", "config_proto", tf_internals.plain_call_config()
        self.nodes = [node for each in library.function for node in each.node_def]
        self._shuns_onednn = onednn.crawls() and any("Conv" in node.op for node in self.nodes)

    def run(self, tensors: Sequence[tf.Tensor]) -> Any:
        if self._shuns_onednn and "CPU" in tf.identity(0.0).device:
            # TensorFlow gives no op of a branch to oneDNN.
            branch = ("branches", [self.name], "Tin", self._arguments, "Tout", self._results)
            return self._execute("Case", [tf.constant(0), *tensors], *branch)
        return self._execute(self.name, tensors, *self._as_graph)

    def compile(self, tensors: Sequence[tf.Tensor]) -> None:
        inputs = [*tensors, *self.captured]
        tf_internals.execute("_XlaCompile", 2, inputs, *self._for_xla, "must_compile", True)

    def run_compiled(self, tensors: Sequence[tf.Tensor]) -> Any:
        return self._execute("XlaLaunch", tensors, *self._for_xla, "Tresults", self._results)

    def _execute(self, op: str, tensors: Sequence[tf.Tensor], *attributes: Any) -> Any:
        inputs = [*tensors, *self.captured]
        results = tf_internals.execute(op, len(self._results), inputs, *attributes)
        if self._structure is None:
            return results
        each = iter(results)
        return tf.nest.map_structure(
            lambda output: None if output is None else next(each), self._structure
        )

    def to_bytes(self, variables: Sequence[tf.Variable]) -> bytes | None:
        """For a function that returns a list, and closes over nothing but those variables."""
        places = {id(variable.handle): place for place, variable in enumerate(variables)}
        if not all(id(handle) in places for handle in self.captured):
            return None
        library = FunctionDefLibrary(function=self._library.function)
        library.function[0].attr[_CAPTURED].list.i.extend(places[id(h)] for h in self.captured)
        content = library.SerializeToString()
        return hashlib.sha256(content).digest() + content


def from_bytes(stored: bytes, variables: Sequence[tf.Variable]) -> Function | None:
    """None if they are damaged."""
    digest, content = stored[:32], stored[32:]
    if not tf_internals.calls_by_name or hashlib.sha256(content).digest() != digest:
        return None
    library = FunctionDefLibrary.FromString(content)
    captured = [variables[place].handle for place in library.function[0].attr[_CAPTURED].list.i]
    del library.function[0].attr[_CAPTURED]
    return Function(library, captured)


class TfFunction:
    """The same through the public API alone."""

    name, nodes = "unnamed", ()

    def __init__(self, traced: Any) -> None:
        self.captured, self.run = traced.captured_inputs, lambda tensors: traced(*tensors)
        self.compile = self.run_compiled = tf.function(self.run, jit_compile=True, autograph=False)

    def to_bytes(self, variables: Sequence[tf.Variable]) -> None:
        return None


def _name_by_content(library: Any, specs: Sequence[tf.TensorSpec]) -> None:
    """TensorFlow numbers its traces, and XLA's cache finds a program only under the same name."""
    places = {each.signature.name: place for place, each in enumerate(library.function)}
    calls = [(each.signature, "name") for each in library.function]
    for node in (node for each in library.function for node in each.node_def):
        if node.op in places:
            calls.append((node, "op"))
        elif len(places) > 1:
            named = (each for attr in node.attr.values() for each in (attr.func, *attr.list.func))
            calls += [(each, "name") for each in named if each.name in places]
    numbered = [(owner, field, places[getattr(owner, field)]) for owner, field in calls]
    digest = hashlib.sha256(repr((arithmetic(), specs)).encode())
    for owner, field, place in numbered:
        setattr(owner, field, str(place))
    digest.update(library.SerializeToString(deterministic=True))
    for owner, field, place in numbered:
        setattr(owner, field, f"flowops_{digest.hexdigest()[:32]}_{place}")


def arithmetic() -> tuple[bool, bool]:
    """The settings of TensorFlow that a trace, or a compiled program, freezes."""
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return tf32, tf_internals.is_deterministic()
