import gc
import importlib
import os

import pytest
from hypothesis import HealthCheck, settings

# Lets several test processes share one GPU.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
pytest.register_assert_rewrite("tests.support.harness")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=400)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--emulate-cuda",
        action="store_true",
        help="run the CUDA kernels on an emulator, in place of the CPU kernels",
    )
    parser.addoption(
        "--require",
        type=lambda names: names.split(","),
        default=[],
        help="gpu or Python modules, such as gpu,torch: fail where their tests would skip",
    )
    parser.addoption("--emulated-arch", type=int, choices=[75, 80, 90], default=90)
    parser.addoption(
        "--find-races",
        action="store_true",
        help="make the emulator fail on a data race, or a read of unwritten memory",
    )
    parser.addoption(
        "--sanitize", action="store_true", help="run the kernels under AddressSanitizer and UBSan"
    )


def pytest_configure(config):
    emulate, sanitize = config.getoption("--emulate-cuda"), config.getoption("--sanitize")
    if not emulate and not sanitize:
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # neither library has kernels for a real GPU
    import build_ops
    from tests.support import sanitizers
    from tests.support.emulator.build import EmulatorBuilder

    builder_class = EmulatorBuilder if emulate else build_ops.Builder
    arguments = map(config.getoption, ("--emulated-arch", "--find-races")) if emulate else [None]
    builder = (sanitizers.sanitized(builder_class) if sanitize else builder_class)(*arguments)
    os.environ["TF_FLOWOPS_LIBRARY"] = str(build_ops.cached_library(builder).path.parent)
    if sanitize and not sanitizers.are_loaded():
        config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        sanitizers.restart_with_sanitizers(builder.cxx)


def pytest_sessionstart(session):
    for name in session.config.getoption("--require"):
        if name == "gpu":
            import tensorflow as tf

            if not tf.config.list_physical_devices("GPU"):
                raise pytest.UsageError("--require gpu, but TensorFlow finds none")
            continue
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise pytest.UsageError(f"--require {name}, but {error}") from None


def pytest_collection_finish():
    import tensorflow as tf

    # Tolerances are those of float32, unless a test asks for `tf32`.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    # TensorFlow's own objects all stay, and searching them for garbage would slow each trace.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_generate_tests(metafunc):
    """`device` is the CPU, then the GPU if there is one. `backend` adds each SIMD target."""
    import tensorflow as tf

    from tf_flowops import _native

    gpu = ["gpu"] if tf.config.list_physical_devices("GPU") else []
    emulated = metafunc.config.getoption("--emulate-cuda")
    targets = ["cpu"] if emulated else _native.simd_targets
    for fixture, names in (("device", ["cpu", *gpu]), ("backend", [*targets, *gpu])):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, names, indirect=True)


def _running_on(request):
    import tensorflow as tf

    from tf_flowops import _native

    if request.param == "gpu":
        # Otherwise TensorFlow would quietly place our ops on the CPU.
        assert _native.cuda_architectures, _native.why_no_cuda
    elif request.param != "cpu":
        _native.use_simd_target(request.param)
    with tf.device("/GPU:0" if request.param == "gpu" else "/CPU:0"):
        yield request.param
    _native.use_simd_target(_native.simd_targets[-1])


device = pytest.fixture(name="device")(_running_on)
backend = pytest.fixture(name="backend")(_running_on)


@pytest.fixture
def tf32():
    import tensorflow as tf

    tf.config.experimental.enable_tensor_float_32_execution(True)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(False)


@pytest.fixture
def op_determinism():
    from tensorflow.python.framework import config

    was_on = config.is_op_determinism_enabled()
    config.enable_op_determinism()
    yield
    if not was_on:
        config.disable_op_determinism()


@pytest.fixture
def channels_first():
    import keras

    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")
