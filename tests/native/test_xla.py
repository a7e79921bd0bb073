"""`tune_xla` changes its process, so these run it in another, or against a stand-in for a GPU."""

import os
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
from tf_flowops._native.xla import quick_compilation

tf.zeros(1)  # TensorFlow has now read its flags
given = os.environ["XLA_FLAGS"]
with (
    mock.patch.object(tf.config, "get_visible_devices", return_value=["a GPU"]),
    mock.patch.object(tf.config.experimental, "get_device_details", return_value={}),
    mock.patch("tf_flowops._native.cache_folder", return_value=pathlib.Path(sys.argv[1])),
):
    with quick_compilation():
        assert "exclude_nondeterministic_ops=true" in os.environ["XLA_FLAGS"]
    assert os.environ["XLA_FLAGS"] == given
    tf_flowops.tune_xla()
assert tf.function(lambda x: x * x, jit_compile=True)(tf.constant(3.0)) == 9
print(os.environ["XLA_FLAGS"])
"""


def test_tensorflow_takes_the_flags_late_keeps_the_users_and_stores_its_programs(tmp_path):
    cache = tmp_path / 'a "cache" folder'
    # Other tests may have tuned this process, but XLA may need to be told where CUDA is.
    kept = [flag for flag in os.environ.get("XLA_FLAGS", "").split() if "cuda_data_dir" in flag]
    variables = {
        "XLA_FLAGS": " ".join([*kept, "--xla_gpu_enable_triton_gemm=true"]),
        "TF_XLA_FLAGS": "--tf_xla_persistent_cache_device_types=CPU,GPU",
    }
    done = subprocess.run(
        [sys.executable, "-c", TUNED_PROGRAM, cache],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    flags = done.stdout.split()
    assert [flag for flag in flags if "triton" in flag] == ["--xla_gpu_enable_triton_gemm=true"]
    assert "--xla_gpu_exclude_nondeterministic_ops=true" in flags
    assert list(cache.glob("xla/*/*.pb"))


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
