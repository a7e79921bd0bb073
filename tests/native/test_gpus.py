"""Choosing the GPUs and an nvcc for them, with stand-ins for the driver and the compilers."""

import warnings

import pynvml
import pytest
import tensorflow as tf

import build_ops
from tests.native.scripts import script
from tf_flowops import _native, layers
from tf_flowops._native import gpus

GLIBC_CLASH = 'mathcalls.h(206): error: exception specification is incompatible with "rsqrt"'


@pytest.fixture
def machine(monkeypatch):
    """Installs GPUs of the given architectures, in the order of the bus."""

    def install(*architectures, driver=13000, **environment):
        answers = {
            "nvmlInit": lambda: None,
            "nvmlShutdown": lambda: None,
            "nvmlSystemGetCudaDriverVersion": lambda: driver,
            "nvmlDeviceGetCount": lambda: len(architectures),
            "nvmlDeviceGetHandleByIndex": lambda index: index,
            "nvmlDeviceGetUUID": lambda index: f"GPU-{index}abc-def",
            "nvmlDeviceGetCudaComputeCapability": lambda index: divmod(architectures[index], 10),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, name, answer)
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "TF_FLOWOPS_LIBRARY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    return install


@pytest.fixture
def nvcc(tmp_path, monkeypatch):
    """Adds a candidate, which notes each compilation in the file `compiled` beside it."""
    candidates = []

    def add(release="13.2", codes="sm_80 sm_90", complaint=None):
        compiling = f"echo '{complaint}'; exit 2" if complaint else 'echo object > "$last"'
        body = (
            f'case "$1" in --version|--list*) echo release {release}, {codes}; exit;; esac\n'
            f'echo "$@" >> "${{0%/*}}/compiled"; for last; do :; done; {compiling}'
        )
        candidates.append(str(script(tmp_path / str(len(candidates)) / "nvcc", body)))
        return candidates[-1]

    for module in (build_ops, _native._build):
        monkeypatch.setattr(module, "nvcc_candidates", lambda: candidates)
    return add


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_FLOWOPS_CACHE", str(tmp_path / "cache"))


def the_warning():
    with pytest.warns(UserWarning, match="on the CPU, not on your GPU") as caught:
        library, reason = _native._find_library()
    assert len(caught) == 1 and not library.cuda_architectures
    assert reason in str(caught[0].message)
    return reason


@pytest.mark.parametrize(
    ("visible", "order", "architectures", "doubtful"),
    [
        ("1", "PCI_BUS_ID", (90,), ()),
        ("2, 0", "PCI_BUS_ID", (61, 80), ()),
        ("1,7,0", "PCI_BUS_ID", (90,), ()),
        ("1,-1,0", "PCI_BUS_ID", (90,), (61, 80, 90)),
        ("GPU-2abc", "", (80,), ()),
        ("0", "", (90,), (61, 80, 90)),
        ("MIG-5eed", "PCI_BUS_ID", (90,), (61, 80, 90)),
    ],
)
def test_only_visible_gpus_count(machine, visible, order, architectures, doubtful):
    machine(61, 90, 80, CUDA_VISIBLE_DEVICES=visible, CUDA_DEVICE_ORDER=order)
    assert gpus.visible_gpus() == (13, architectures, doubtful)


@pytest.mark.parametrize("visible", ["", "-1", "1", "NoDevFiles", "GPU-ffff"])
def test_hidden_gpus_get_no_warning(machine, visible):
    machine(90, CUDA_VISIBLE_DEVICES=visible)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert "hides every GPU" in _native._find_library()[1]


def test_a_hidden_old_card_does_not_disqualify_nvcc(empty_cache, machine, nvcc):
    machine(61, 90, 80, CUDA_VISIBLE_DEVICES="0")
    nvcc()
    driver, architectures, doubtful = gpus.visible_gpus()
    assert build_ops.find_nvcc(architectures, driver, doubtful).architectures == (80, 90)


@pytest.mark.parametrize(
    ("unfit", "objection"),
    [
        ({"release": "12.6", "codes": "sm_80"}, "cannot compile for sm_90"),
        ({"release": "13.0"}, "driver stops at 12"),
        ({"release": "11.8"}, "older than CUDA 12"),
        ({"release": "12.0", "complaint": GLIBC_CLASH}, 'incompatible with "rsqrt".*in CXX'),
    ],
)
def test_an_unfit_nvcc_is_passed_over(empty_cache, machine, nvcc, unfit, objection):
    nvcc(**unfit)
    with pytest.raises(build_ops.NoNvccError, match=objection):
        build_ops.find_nvcc([90], 12)
    fit = nvcc("12.8")
    assert build_ops.find_nvcc([90], 12).nvcc == fit


def test_every_nvcc_on_the_path_is_a_candidate_once(monkeypatch, tmp_path):
    first, second = (script(tmp_path / name / "nvcc", "") for name in "ab")
    monkeypatch.setenv("PATH", f"{first.parent}:{second.parent}")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    (tmp_path / "bin").symlink_to(first.parent)
    own = [path for path in build_ops.nvcc_candidates() if path.startswith(str(tmp_path))]
    assert own == [str(first), str(second)]


def test_nvcc_is_tried_once_and_gets_the_flags_in_cxx(empty_cache, machine, nvcc, tmp_path):
    machine(90, CXX="env c++ -O1 -Wl,-z,now")
    nvcc()
    assert build_ops.find_nvcc([90]) == build_ops.find_nvcc([90])
    (command,) = (tmp_path / "0/compiled").read_text().splitlines()
    assert command.startswith('-ccbin c++ -Xcompiler="-O1" -Xcompiler="-Wl,-z,now" ')


@pytest.mark.parametrize(
    ("architectures", "driver", "advice"),
    [
        ([90], 13000, "Install or upgrade the 'cuda' extra (pip install '.[cuda]')."),
        ([90], 12040, "CUDA 12 toolkit on PATH or under CUDA_HOME, or update the driver to 580"),
        ([80], 11080, "Update the driver to 580"),
        ([70], 13000, "since CUDA 13 has dropped sm_70."),
        ([61, 90], 13000, "or hide that GPU with CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_warning_has_advice_that_fits(machine, nvcc, architectures, driver, advice):
    machine(*architectures, driver=driver)
    reason = the_warning()
    assert reason.startswith("no nvcc was found") and advice in reason


def test_an_nvcc_that_fails_leaves_the_cpu_kernels_and_its_reason(machine, nvcc):
    machine(90)
    nvcc(complaint=GLIBC_CLASH)
    assert GLIBC_CLASH in the_warning()


def test_a_prebuilt_library_without_cuda_warns_beside_a_gpu(machine):
    folder = build_ops.cached_library(build_ops.Builder(None)).path.parent
    machine(80, TF_FLOWOPS_LIBRARY=str(folder))
    assert "--cuda-arch 80" in the_warning()


def test_a_driver_that_does_not_answer_warns(machine, monkeypatch, tmp_path):
    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    monkeypatch.setattr(gpus, "_DEVICE_FILE", tmp_path)
    assert "version mismatch" in the_warning()


def test_a_tensorflow_without_cuda_gets_no_cuda_kernels(empty_cache, machine, nvcc, monkeypatch):
    machine(90)
    nvcc()
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    with pytest.raises(gpus.NoGpuError, match="built without CUDA"):
        gpus.visible_gpus()
    with pytest.raises(SystemExit, match="built without CUDA"):
        build_ops.main(["--cuda-arch", "90", "--output", "unused"])


def test_layers_decline_xla_beside_a_gpu_that_our_kernels_cannot_use(monkeypatch):
    monkeypatch.setattr(_native, "cuda_architectures", ())
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    assert not layers.Correlation().supports_jit
