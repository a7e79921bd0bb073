"""The first-import build. Most tests start from the cached object files, and so only link."""

import errno
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

import build_ops
from build_ops import BuildError
from tests.native.scripts import script
from tf_flowops import _native

ROOT = Path(__file__).parents[2]
USE_AN_OP = """
import tensorflow as tf
tf.function(lambda: tf.constant(1) + 1, jit_compile=True)()  # XLA is in use before our import
import tf_flowops
ones = tf.ones([1, 2, 2, 1])
print(tf.function(tf_flowops.correlation, jit_compile=True)(ones, 3 * ones, 0).numpy().mean())
"""


def start(code, folder, site=ROOT, **environment):
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", **environment}
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def build():
    return build_ops.cached_library(build_ops.Builder(None))


def replace_linker(folder, body):
    """The environment in which GCC and Clang link with a script. The cache's keys stay the same."""
    return {"COMPILER_PATH": str(script(folder / "linker/ld", body).parent)}


def test_eight_builds_at_once_link_once(cache, capsys):
    with ThreadPoolExecutor(8) as pool:  # each opens the lock's file itself, as a process would
        libraries = [pool.submit(build) for _ in range(8)]
    assert len({library.result() for library in libraries}) == 1
    assert capsys.readouterr().err.count("building CPU kernels") == 1


def test_a_build_works_after_a_builder_was_killed(cache, tmp_path):
    linking = tmp_path / "linking"
    hanging = replace_linker(tmp_path, f'echo half > libflowops.so; touch "{linking}"; sleep 600')
    victim = start("import tf_flowops", tmp_path, **hanging)
    while not linking.exists() and victim.poll() is None:
        time.sleep(0.1)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    assert linking.exists()
    assert build().path.read_bytes().startswith(b"\x7fELF")


def test_an_oddly_named_install_compiles_its_changed_sources_and_is_not_written_to(cache, tmp_path):
    site, working_folder = tmp_path / "sité, 包 'packages' $x", tmp_path / "wörk here"
    package = site / "tf_flowops"  # laid out as in the wheel
    shutil.copytree(ROOT / "tf_flowops", package)
    shutil.copytree(ROOT / "ops", package / "ops")
    shutil.copy(ROOT / "build_ops.py", package)
    working_folder.mkdir()
    with (package / "ops/cpu/target.cc").open("a") as source:
        source.write('extern "C" [[gnu::visibility("default")]] int changed() { return 7; }\n')
    build()

    def snapshot():  # permissions would not stop root
        paths = [*site.rglob("*"), *working_folder.rglob("*")]
        return {path: path.stat().st_mtime_ns for path in paths}

    before = snapshot()
    code = USE_AN_OP + "print(tf_flowops._native._symbols.changed())"
    user = start(code, working_folder, site, PYTHONDONTWRITEBYTECODE="1")
    output, errors = user.communicate()
    assert output == "3.0\n7\n", errors
    assert snapshot() == before


def test_a_disk_that_fills_up_is_named_and_spoils_nothing(cache, tmp_path):
    cramped = replace_linker(tmp_path, 'trap "" XFSZ; ulimit -f 100; exec ld "$@"')
    with mock.patch.dict(os.environ, cramped), pytest.raises(BuildError, match="disk has room"):
        build()
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        mock.patch.object(Path, "write_text", side_effect=full),
        pytest.raises(BuildError, match=r"No space left.*Set TF_FLOWOPS_CACHE"),
    ):
        build()
    assert not list(cache.glob("*/libflowops.so"))
    assert build().path.exists()


@pytest.mark.parametrize(
    ("name", "content"), [("libflowops.so", b"\x7fELF"), ("build.json", b""), ("build.json", b"[]")]
)
def test_a_damaged_library_is_rebuilt(cache, name, content):
    path = build().path.with_name(name)
    whole = path.read_bytes()
    path.write_bytes(content)
    build()
    assert path.read_bytes() == whole


@pytest.mark.parametrize("kept", [0, 100], ids=["emptied", "cut off"])
def test_a_damaged_object_file_is_compiled_again(monkeypatch, tmp_path, kept):
    monkeypatch.setenv("TF_FLOWOPS_CACHE", str(tmp_path))
    (tmp_path / "one.cc").write_text("int one() { return 1; }")
    builder = build_ops.Builder(None)
    unit = build_ops.Unit(tuple(builder.cxx), (tmp_path / "one.cc",))
    path = builder.compile(unit)
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    assert builder.compile(unit).read_bytes() == whole


@pytest.mark.parametrize("part", ["sources", "tensorflow"])
def test_a_build_for_something_else_is_refused(cache, part):
    folder = build().path.parent
    manifest = folder / build_ops.MANIFEST_NAME
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), part: "other"}))
    with pytest.raises(BuildError, match=r"other sources|for TensorFlow other"):
        build_ops.built_library(folder)


def test_a_binary_for_another_processor_is_refused(tmp_path):
    binary = bytearray(_native.path.read_bytes())
    binary[18] ^= 0x3E ^ 0xB7  # the ELF header's machine: x86-64 or Arm
    (tmp_path / "foreign.so").write_bytes(binary)
    with pytest.raises(ImportError, match=r"could not load.*foreign\.so.*Build it on a system"):
        _native._load(tmp_path / "foreign.so")


def test_an_ahead_of_time_build_loads_without_a_compiler_or_a_cache(cache, tmp_path):
    build_ops.Builder(None).build(tmp_path / "built")
    bare = {"PATH": str(tmp_path), "CXX": "", "TF_FLOWOPS_CACHE": "~no-such-user/cache"}
    user = start(USE_AN_OP, tmp_path, TF_FLOWOPS_LIBRARY="built", **bare)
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


def test_another_tensorflow_compiles_only_the_adapters_again(monkeypatch):
    builder = build_ops.Builder(build_ops.Cuda("nvcc", "13.0", (90,)))
    units = builder.units()
    keys = {unit: builder.commands_digest([unit]) for unit in units}
    monkeypatch.setattr(build_ops.tf, "__version__", "2.99.0")
    stale = [u.sources[0].name for u in units if builder.commands_digest([u]) != keys[u]]
    assert stale == ["xla_adapter.cc", "tf_adapter.cc", "runner.cc"]


def test_an_object_depends_on_the_headers_of_its_headers():
    files = build_ops.with_headers([ROOT / "ops/kernels/warp/cpu/warp.cc"], [build_ops.SOURCES])
    assert build_ops.SOURCES / "core/shape.h" in files


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BuildError, match=r"no-such-compiler.*Install a C\+\+17 compiler"):
        build()


def test_a_failing_compiler_shows_its_command_and_output(cache, monkeypatch, tmp_path):
    body = '[ "$1" = --version ] || { echo out of luck >&2; exit 1; }'
    monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", body)))
    with pytest.raises(BuildError, match=r"(?s)cxx -std=c\+\+17.*out of luck.*CXX"):
        build()


@pytest.mark.parametrize(
    ("variable", "value"), [("HOME", os.devnull), ("XDG_CACHE_HOME", "~no-such-user")]
)
def test_a_home_that_cannot_be_written_names_the_variable(monkeypatch, variable, value):
    monkeypatch.delenv("TF_FLOWOPS_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError, match="Set TF_FLOWOPS_CACHE"):
        build()


def test_another_keras_backend_gets_one_clear_error(monkeypatch):
    monkeypatch.setattr(_native.keras.backend, "backend", lambda: "jax")
    with pytest.raises(ImportError, match=r"Keras uses 'jax'. Set KERAS_BACKEND=tensorflow"):
        runpy.run_path(_native.__file__)


def test_other_systems_get_one_clear_error(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(BuildError, match=r"runs on Linux.*not on darwin"):
        build()


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
def test_wide_instructions_stay_in_their_own_targets():
    """The linker must not hand the baseline an AVX copy of a shared inline function."""
    listing = build_ops.run(["objdump", "-d", "--no-show-raw-insn", str(build().path)])
    functions = [block.partition("\n") for block in listing.split("\n\n")]
    wide = {name for name, _, code in functions if "\tvfmadd" in code or "%zmm" in code}
    assert wide or _native.simd_targets == ["baseline"]
    own_names = ("4avx2", "6avx512", "6TargetE1", "6TargetE2")
    assert not [name for name in wide if not any(own in name for own in own_names)]
