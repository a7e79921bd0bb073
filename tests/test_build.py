"""The first-import build. Most tests start from the cached object files, and so only link."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import build_ops
from tf_flowops import _library

ROOT = Path(__file__).parents[1]
USE_AN_OP = """
import tensorflow as tf
tf.function(lambda: tf.constant(1) + 1, jit_compile=True)()  # XLA is in use before our import
import tf_flowops
ones = tf.ones([1, 2, 2, 1])
print(tf.function(tf_flowops.correlation, jit_compile=True)(ones, 3 * ones, 0).numpy().mean())
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    build_ops.cached_library(build_ops.Builder(None))
    folder = tmp_path / "caché with spaces"
    folder.mkdir()
    (folder / "objects").symlink_to(build_ops.cache_folder() / "objects")
    monkeypatch.setenv("TF_FLOWOPS_CACHE", str(folder))
    monkeypatch.delenv("TF_FLOWOPS_LIBRARY", raising=False)
    return folder


def start(code, folder, **environment):
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", **environment}
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def build():
    return build_ops.cached_library(build_ops.Builder(None))


def test_eight_builders_at_once_build_once(cache, capsys):
    with ThreadPoolExecutor(8) as pool:
        libraries = set(pool.map(lambda _: build(), range(8)))
    assert len(libraries) == 1
    assert capsys.readouterr().err.count("building CPU kernels") == 1


def test_an_import_works_after_a_builder_was_killed(cache, tmp_path):
    # The same compiler by name and version, but it hangs with half a library written.
    linking = tmp_path / "linking"
    hang = f'echo half > libflowops.so; touch "{linking}"; sleep 600'
    real = shutil.which("c++")
    script(tmp_path / "bin/c++", f'case "$*" in *-shared*) {hang};; *) exec {real} "$@";; esac')
    victim = start("import tf_flowops", tmp_path, PATH=f"{tmp_path}/bin:{os.environ['PATH']}")
    while not linking.exists() and victim.poll() is None:
        time.sleep(0.1)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    assert linking.exists()

    working_folder = tmp_path / "work"
    working_folder.mkdir()
    output, errors = start(USE_AN_OP, working_folder).communicate()
    assert output == "3.0\n", errors
    assert not list(working_folder.iterdir())


def test_a_damaged_library_is_rebuilt(cache):
    path = build().path
    whole = path.read_bytes()
    path.write_bytes(whole[:1000])
    assert build().path.read_bytes() == whole


@pytest.mark.parametrize("part", ["sources", "tensorflow"])
def test_a_build_for_something_else_is_refused(cache, part):
    folder = build().path.parent
    manifest = folder / build_ops.MANIFEST_NAME
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), part: "other"}))
    with pytest.raises(build_ops.BuildError, match=r"other sources|for TensorFlow other"):
        build_ops.built_library(folder)


def test_an_ahead_of_time_build_loads_without_a_compiler(cache, tmp_path):
    build_ops.Builder(None).build(tmp_path / "built")
    user = start(USE_AN_OP, tmp_path, TF_FLOWOPS_LIBRARY="built", CXX="absent")
    output, errors = user.communicate()
    assert output == "3.0\n", errors


def test_the_cache_key_covers_the_tools(monkeypatch, tmp_path):
    def key(cuda=None):
        builder = build_ops.Builder(cuda)
        return builder.commands_digest(builder.units())

    toolkits = [("13.0", (80,)), ("13.0", (90,)), ("12.6", (90,))]
    keys = [key(), *(key(build_ops.Cuda("nvcc", *toolkit)) for toolkit in toolkits)]
    for version in (1, 2):
        monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", f"echo version {version}")))
        keys.append(key())
    monkeypatch.setattr(build_ops.tf, "__version__", "2.99.0")
    keys.append(key())
    assert len(set(keys)) == len(keys)


def test_an_object_depends_on_the_headers_of_its_headers():
    files = build_ops.with_headers([ROOT / "ops/warp/warp_cpu.cc"], [build_ops.SOURCES])
    assert build_ops.SOURCES / "common/shape.h" in files


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(build_ops.BuildError, match=r"no-such-compiler.*Install a C\+\+17 compiler"):
        build()


def test_a_failing_compiler_shows_its_command_and_output(cache, monkeypatch, tmp_path):
    body = '[ "$1" = --version ] || { echo out of luck >&2; exit 1; }'
    monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", body)))
    with pytest.raises(build_ops.BuildError, match=r"(?s)cxx -std=c\+\+17.*out of luck.*CXX"):
        build()


def test_a_cache_that_cannot_be_written_names_the_variable(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TF_FLOWOPS_CACHE", str(tmp_path / "file/cache"))
    with pytest.raises(build_ops.BuildError, match="Set TF_FLOWOPS_CACHE"):
        build()


def test_other_systems_get_one_clear_error(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(build_ops.BuildError, match=r"runs on Linux.*not on darwin"):
        build()


@pytest.mark.parametrize(
    ("release", "architecture", "driver", "objection"),
    [
        ("12.6", 120, 13, "cannot compile for sm_120"),
        ("13.0", 90, 12, "driver stops at 12"),
        ("11.8", 80, 13, "older than CUDA 12"),
    ],
)
def test_an_unfit_nvcc_is_passed_over(
    monkeypatch, tmp_path, release, architecture, driver, objection
):
    unfit = script(tmp_path / "unfit", f"echo release {release}, sm_80 sm_90")
    fit = script(tmp_path / "fit", "echo release 12.8, sm_80 sm_90 sm_120")
    monkeypatch.setattr(build_ops, "nvcc_candidates", lambda: [str(unfit)])
    with pytest.raises(build_ops.NoNvccError, match=f"{objection}.*'cuda' extra"):
        build_ops.find_nvcc([architecture], driver)
    monkeypatch.setattr(build_ops, "nvcc_candidates", lambda: [str(unfit), str(fit)])
    assert build_ops.find_nvcc([architecture], driver).nvcc == str(fit)


def test_layers_decline_xla_beside_a_gpu_that_our_kernels_cannot_use(monkeypatch):
    from tf_flowops import layers

    monkeypatch.setattr(_library, "cuda_architectures", ())
    monkeypatch.setattr(_library.tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    assert not layers.Correlation().supports_jit


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
def test_wide_instructions_stay_in_their_own_targets():
    """The linker must not hand the baseline an AVX copy of a shared inline function."""
    listing = build_ops.run(["objdump", "-d", "--no-show-raw-insn", str(build().path)])
    functions = [block.partition("\n") for block in listing.split("\n\n")]
    wide = {name for name, _, code in functions if "\tvfmadd" in code or "%zmm" in code}
    assert wide or _library.simd_targets == ["baseline"]
    own_names = ("4avx2", "6avx512", "6TargetE1", "6TargetE2")
    assert not [name for name in wide if not any(own in name for own in own_names)]
