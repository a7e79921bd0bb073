"""All that this package needs from TensorFlow and its public API does not offer.

Any of it may change with a release. So each name is looked up with care, and what is missing only
makes things slower.
"""

import contextlib
import ctypes
import functools
import inspect
import pkgutil
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def _find(name: str, package: str = "python") -> Any:
    try:
        return pkgutil.resolve_name(f"tensorflow.{package}.{name}")
    except (ImportError, AttributeError):
        return None


_context = _find("eager.context:context")
_execute = _find("eager.execute:execute")
_uid = _find("framework.ops:uid")
_is_deterministic = _find("framework.config:is_op_determinism_enabled")
_save_context = _find("saved_model.save_context")

eager_mode = _find("eager.context:eager_mode") or tf.init_scope
tape_may_record = _find("eager.record:could_possibly_record") or (lambda: True)
enclosing_xla_context = _find("ops.control_flow_ops:get_enclosing_xla_context") or (lambda: None)
_barrier = _find("tf2xla.python.xla:optimization_barrier", "compiler")
optimization_barrier = _barrier or (lambda *tensors: tensors)
uses_onednn = _find("util._pywrap_util_port:IsMklEnabled") or (lambda: True)
is_saving = getattr(_save_context, "in_save_context", lambda: True)

calls_by_name = bool(_execute) and all(
    _find(f"eager.context:Context.{name}")
    for name in ("add_function_def", "remove_function", "function_call_options")
)
"""Whether the next four functions work. Otherwise `tf.function` has to do."""


def add_function(definition: Any) -> None:
    """Makes a `FunctionDef` known by its name, until it has been removed as often as added."""
    _context().ensure_initialized()
    _context().add_function_def(definition)


def remove_function(name: str) -> None:
    _context().remove_function(name)


def plain_call_config() -> bytes:
    """The `ConfigProto` with which a `tf.function` would run, but without Grappler."""
    serialized = _context().function_call_options.config_proto_serialized
    config = tf.compat.v1.ConfigProto.FromString(serialized)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config.SerializeToString()


def execute(name: str, count: int, inputs: Sequence[tf.Tensor], *attributes: Any) -> list[Any]:
    """The `count` results of an op or a function. `attributes` are names and values in turn."""
    return _execute(name, count, list(inputs), attributes, _context()) or []


def is_deterministic() -> bool:
    """Whether op determinism is on, or may be."""
    return _is_deterministic() if _is_deterministic else True


def separate_traces() -> contextlib.AbstractContextManager[Any]:
    """In it, a `tf.function` uses none of its other traces, and later uses none from here."""
    # It keeps them apart by the variable policy of a save. Nothing is written with this rare one.
    rare = tf.saved_model.SaveOptions(experimental_variable_policy="save_variable_devices")
    return getattr(_save_context, "save_context", contextlib.nullcontext)(rare)


working_tapes = _find("eager.forwardprop_util:push_forwardprop_state") or contextlib.nullcontext
"""A context in which a new `GradientTape` records, even while forward mode is finding a tangent."""

pfor = _find("ops.parallel_for.pfor")
"""Where an op registers its form for `tf.vectorized_map`, which otherwise loops over it."""


def recomputation_depth() -> int:
    """How many blocks `tf.recompute_grad` is now running for the second time."""
    frames = traceback.walk_stack(inspect.currentframe())
    return sum(frame.f_code.co_name == "inner_recompute_grad" for frame, _ in frames)


def round_up_trace_number(multiple: int) -> None:
    """Advances the counter that numbers every trace and every tensor."""
    while _uid and _uid() % multiple:
        pass


def when_devices_open(start: Callable[[], None]) -> None:
    """Calls `start` once TensorFlow opens its devices, which fixes their settings, or else now."""
    runtime = _context and _context()

    def open_devices() -> None:
        vars(runtime).pop("ensure_initialized", None)
        runtime.ensure_initialized()
        start()

    if getattr(runtime, "_initialized", True):
        start()
    else:
        runtime.ensure_initialized = open_devices


# TensorFlow reads XLA_FLAGS and TF_XLA_FLAGS when it first lists its devices, which making a model
# does. Only its C++ interface reads them again. Without it, XLA keeps the flags that it has.

_SYMBOLS = {
    "parse_xla_flags": "_ZN3xla28ParseDebugOptionFlagsFromEnvEb",
    "list_cache_flags": (
        "_ZN10tensorflow33AppendMarkForCompilationPassFlagsEPSt6vectorIN3tsl4FlagESaIS2_EE"
    ),
    "parse_flags": (
        "_ZN3xla33ParseFlagsFromEnvAndIgnoreUnknownESt17basic_string_viewIcSt11char_traitsIcEE"
        "RKSt6vectorIN3tsl4FlagESaIS6_EEb"
    ),
}


@functools.cache
def _symbol(name: str) -> Any:
    try:
        return ctypes.CDLL("libtensorflow_cc.so.2")[_SYMBOLS[name]]
    except (OSError, AttributeError):
        return None


def reread_xla_flags() -> None:
    # Never after XLA's ResetFlagValues, which frees the string that --xla_gpu_cuda_data_dir sets.
    if parse := _symbol("parse_xla_flags"):
        parse(True)


def reread_cache_flags() -> None:
    if (list_flags := _symbol("list_cache_flags")) and (parse := _symbol("parse_flags")):
        flags, variable = (ctypes.c_void_p * 3)(), b"TF_XLA_FLAGS"  # an empty std::vector
        list_flags(flags)
        parse(ctypes.c_size_t(len(variable)), variable, flags, True)
