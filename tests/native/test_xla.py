"""`tune_xla` changes its process, so these run it in another, or against a stand-in for a GPU."""

import os
import re
import subprocess
import sys

import pytest
import tensorflow as tf

import tf_flowops
from tf_flowops import _native
from tf_flowops._native import xla

TUNED_PROGRAM = """
import os, pathlib, sys
from unittest import mock
import tensorflow as tf
import tf_flowops
from tf_flowops._native.xla import is_on_disk, quick_compilation

tf.zeros(1)  # TensorFlow has now read its flags

def compile(name):
    square = lambda x: x * x
    square.__name__ = name
    assert tf.function(square, jit_compile=True, autograph=False)(tf.constant(3.0)) == 9

given = os.environ["XLA_FLAGS"]
if sys.argv[2] == "untuned":
    compile("before")
with (
    mock.patch.object(tf.config, "get_visible_devices", return_value=["a GPU"]),
    mock.patch.object(tf.config.experimental, "get_device_details", return_value={}),
    mock.patch("tf_flowops._native.cache_folder", return_value=pathlib.Path(sys.argv[1])),
):
    if sys.argv[2] == "tuned":
        tf_flowops.tune_xla()
        given = os.environ["XLA_FLAGS"]
    with quick_compilation():
        compile("during")
    compile("after")
    assert os.environ["XLA_FLAGS"] == given
    assert is_on_disk("during") == (sys.argv[2] == "tuned") and not is_on_disk("another")
"""


@pytest.mark.parametrize("mode", ["tuned", "untuned"])
def test_xla_takes_the_flags_late_and_keeps_the_users(tmp_path, mode):
    cache, dumps = tmp_path / 'a "cache" folder', tmp_path / "dumps"
    given = re.search(r"cuda_data_dir=(\S+)", os.environ.get("XLA_FLAGS", ""))
    cuda = given[1] if given else tmp_path
    variables = {
        "XLA_FLAGS": f"--xla_dump_to={dumps} --xla_gpu_cuda_data_dir={cuda} "
        "--xla_gpu_graph_min_graph_size=7",
        "TF_XLA_FLAGS": "--tf_xla_persistent_cache_device_types=CPU,GPU",
    }
    command = [sys.executable, "-c", TUNED_PROGRAM, cache, mode]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    has_graphs = "xla_gpu_enable_command_buffer" in xla._known_flags()
    for name, is_quick in ("during", True), ("after", mode == "tuned"):
        options = next(dumps.glob(f"*{name}*.debug_options")).read_text()
        assert ("exclude_nondeterministic_ops: true" in options) == is_quick
        assert ("triton_gemm: false" in options) == is_quick
        assert ("scheduling_mode: CONCURRENT" in options) == (is_quick and has_graphs)
        assert "min_graph_size: 7" in options and str(cuda) in options
    if mode == "untuned":
        before = next(dumps.glob("*before*.debug_options")).read_text()
        assert sorted(options.splitlines()) == sorted(before.splitlines())
    assert bool(list(cache.glob("xla/*/*.pb"))) == (mode == "tuned")


def test_a_settled_trace_is_numbered_alike_however_many_tensors_came_before():
    def number(tensors):
        for value in range(tensors):
            tf.constant(value + 0.5)
        name = tf.function(xla.settle_trace_number, autograph=False).get_concrete_function().name
        return int(name.rpartition(b"_")[2]) % xla._NUMBERS_PER_TRACE

    assert number(0) == number(100)


STARTING_PROGRAM = """
from unittest import mock
import tensorflow as tf
from tf_flowops._native import tf_internals, xla

cpu = tf.config.LogicalDevice("/device:CPU:0", "CPU")

with (
    mock.patch.object(tf.config, "list_logical_devices", return_value=[cpu]),
    mock.patch.object(tf.nn, "conv2d", wraps=tf.nn.conv2d) as convolve,
):
    tf_internals.when_devices_open(xla._start_cudnn)
    tf.config.threading.set_inter_op_parallelism_threads(3)  # refused once the devices are open
    assert convolve.call_count == 0
    assert tf.ones([]) == 1 and tf.zeros([]) == 0
    assert convolve.call_count == 1
    with tf.Graph().as_default() as graph:
        tf_internals.when_devices_open(xla._start_cudnn)
    assert convolve.call_count == 2 and not graph.get_operations()
"""


def test_cudnn_starts_once_the_devices_open_and_no_sooner():
    done = subprocess.run([sys.executable, "-c", STARTING_PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


CONVOLVING_PROGRAM = """
import numpy as np
import tensorflow as tf
import tf_flowops

tf_flowops.tune_xla()
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)  # refused once the devices are open

@tf.function(jit_compile=True, autograph=False)
def convolve(image, kernel):
    return tf.nn.conv2d(image, kernel, 1, "VALID")

assert np.all(convolve(tf.ones([1, 8, 8, 16]), tf.ones([3, 3, 16, 16])) == 144)
"""


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_a_program_from_the_cache_can_hold_the_first_convolution(tmp_path):
    variables = {"TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={tmp_path}"}
    for _ in range(2):
        command = [sys.executable, "-c", CONVOLVING_PROGRAM]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert len(list(tmp_path.glob("*.pb"))) == 1


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    details = {"device_name": "one"}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [details] * len(details))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", dict)
    monkeypatch.setattr(xla, "_tuned", False)
    monkeypatch.setenv("TF_FLOWOPS_CACHE", str(tmp_path))
    monkeypatch.setenv("XLA_FLAGS", "")
    return details


def test_without_a_gpu_nothing_changes(gpu):
    gpu.clear()
    before = dict(os.environ)
    tf_flowops.tune_xla()
    assert os.environ == before


def test_first_runs_share_their_settings_until_the_last_one_ends(gpu, monkeypatch):
    monkeypatch.setattr(xla, "_kernel_cache", xla._kernel_cache.__wrapped__)
    before = dict(os.environ)
    one, other = xla.quick_first_run(), xla.quick_first_run()
    one.__enter__()
    with other:
        one.__exit__(None, None, None)
        assert os.environ["TF_CUDNN_USE_AUTOTUNE"] == "0" and os.environ["TF_JIT_CACHE_DIR"]
    assert os.environ == before


def test_another_library_tensorflow_or_gpu_gets_another_cache(gpu, monkeypatch, tmp_path):
    folders = [xla._cache_folder()]
    assert xla._cache_folder() == folders[0]
    for change in (
        lambda: gpu.update(device_name="two"),
        lambda: monkeypatch.setattr(tf, "__version__", "9"),
        lambda: monkeypatch.setattr(_native, "path", folders[0] / "writable"),
    ):
        change()
        folders.append(xla._cache_folder())
    assert len(set(folders)) == 4


def test_the_cache_drops_its_oldest_programs(gpu, monkeypatch):
    monkeypatch.setattr(xla, "_CACHE_BYTES", 25)
    folder = xla._cache_folder()
    for age in range(4):
        (folder / f"{age}.pb").write_bytes(bytes(10))
        os.utime(folder / f"{age}.pb", (100 - age, 100 - age))
    xla._cache_folder()
    assert sorted(path.stem for path in folder.glob("*.pb")) == ["0", "1"]


def test_a_cache_that_cannot_be_written_is_a_warning(gpu, tmp_path):
    (tmp_path / "xla").touch()
    with pytest.warns(UserWarning, match="cannot keep compiled programs"):
        assert xla._cache_folder() is None
