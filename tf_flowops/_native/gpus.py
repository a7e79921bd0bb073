"""Which GPUs TensorFlow will use.

NVML answers without starting CUDA, so `set_memory_growth` and `fork` still work afterwards.
"""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import pynvml
import tensorflow as tf

_DEVICE_FILE = Path("/dev/nvidiactl")


class NoGpuError(Exception):
    """Why TensorFlow will use no GPU."""


class SilentDriverError(Exception):
    """There is a GPU, but NVML does not say which."""


class Gpus(NamedTuple):
    driver: int  # its major CUDA version
    architectures: tuple[int, ...]  # such as 90
    doubtful: tuple[int, ...] = ()  # of the GPUs that CUDA_VISIBLE_DEVICES may mean instead


class _Gpu(NamedTuple):
    uuid: str
    architecture: int


def visible_gpus() -> Gpus:
    if not tf.test.is_built_with_cuda():
        raise NoGpuError("this TensorFlow was built without CUDA")
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    hidden = NoGpuError("CUDA_VISIBLE_DEVICES hides every GPU")
    if setting in ("", "-1"):
        raise hidden
    driver, installed = _ask_nvml()
    if setting is None:
        return Gpus(driver, _architectures(installed))
    names = [name.strip() for name in setting.split(",")]
    by_bus = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if not by_bus:  # CUDA counts from the GPU that it takes to be fastest, which we can only guess
        installed.sort(key=lambda gpu: -gpu.architecture)
    if not (chosen := _named(names, installed)):
        raise hidden
    certain = all(name.startswith("GPU-") or (by_bus and name.isdigit()) for name in names)
    return Gpus(driver, _architectures(chosen), () if certain else _architectures(installed))


def _architectures(gpus: list[_Gpu]) -> tuple[int, ...]:
    return tuple(sorted({gpu.architecture for gpu in gpus}))


def _named(names: list[str], gpus: list[_Gpu]) -> list[_Gpu]:
    """As in CUDA, a name is a number or the start of a UUID, and an unknown one ends the list."""
    chosen = []
    for name in names:
        if name.startswith("MIG-"):  # a slice, which only recent GPUs have
            matches = [max(gpus, key=lambda gpu: gpu.architecture)]
        elif name.isdecimal():
            matches = gpus[int(name) :][:1]
        else:
            matches = [gpu for gpu in gpus if name and gpu.uuid.startswith(name)]
        if not matches:
            break
        chosen += matches
    return chosen


def _ask_nvml() -> tuple[int, list[_Gpu]]:
    """The driver's major CUDA version, and the GPUs in the order of the bus."""
    gpus = []
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # a scheduler may lock others' GPUs away
                gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(gpu)
                gpus.append(_Gpu(pynvml.nvmlDeviceGetUUID(gpu), 10 * major + minor))
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if not _DEVICE_FILE.exists():
            raise NoGpuError("no NVIDIA driver is running") from None
        raise SilentDriverError(
            f"the NVIDIA driver did not say which GPU it has ({error}). Get nvidia-smi to work: "
            "restart after a driver update, or give a container the 'utility' capability."
        ) from None
    if not gpus:
        raise NoGpuError("the NVIDIA driver lists no GPU")
    return driver, gpus
