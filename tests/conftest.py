import os

import pytest
from hypothesis import HealthCheck, settings

# Lets several test processes share one GPU.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
pytest.register_assert_rewrite("tests.ops.harness")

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


def pytest_configure(config):
    if config.getoption("--emulate-cuda"):
        from tests.emulator.build import build_emulated_library

        os.environ["TF_FLOWOPS_LIBRARY"] = str(build_emulated_library())


def pytest_generate_tests(metafunc):
    """`device` is the CPU, then the GPU if there is one. `backend` adds each SIMD target."""
    import tensorflow as tf

    from tf_flowops import _library

    gpu = ["gpu"] if tf.config.list_physical_devices("GPU") else []
    emulated = metafunc.config.getoption("--emulate-cuda")
    targets = ["cpu"] if emulated else _library.simd_targets
    for fixture, names in (("device", ["cpu", *gpu]), ("backend", [*targets, *gpu])):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, names, indirect=True)


def _running_on(request):
    import tensorflow as tf

    from tf_flowops import _library

    if request.param == "gpu":
        # Otherwise TensorFlow would quietly place our ops on the CPU.
        assert _library.cuda_architectures, _library.why_no_cuda
    elif request.param != "cpu":
        _library.use_simd_target(request.param)
    with tf.device("/GPU:0" if request.param == "gpu" else "/CPU:0"):
        yield request.param
    _library.use_simd_target(_library.simd_targets[-1])


device = pytest.fixture(name="device")(_running_on)
backend = pytest.fixture(name="backend")(_running_on)
