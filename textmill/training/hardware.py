"""Which device trains, in which precision, on how many threads."""

import contextlib
import ctypes
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import torch

from textmill.runtime.environment import requested_gpus
from textmill.runtime.errors import HardwareError
from textmill.runtime.text import counted

# Parameters of mallopt, as glibc's malloc.h numbers them.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def best_device() -> torch.device:
    """Return this process's GPU, or else Apple's MPS, or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    # Several processes talk over gloo, which has no MPS support.
    alone = os.environ.get("WORLD_SIZE", "1") == "1"
    return torch.device("mps" if alone and torch.backends.mps.is_available() else "cpu")


def require_gpus() -> None:
    """Raise HardwareError unless torch can use the GPUs that the step asked for, one for each process.

    A pod that was placed on GPUs should fail rather than crawl on its CPU.
    """
    wanted = requested_gpus()
    usable = torch.cuda.device_count()
    if wanted and not (torch.cuda.is_available() and usable >= wanted):
        cause = "its torch has no CUDA support" if torch.version.cuda is None else "the node's driver may be too old"
        raise HardwareError(
            f"This step asked for {counted(wanted, 'GPU')} and can use {usable}: {cause}.\n"
            "Check that images.gpu is the CUDA image, and the pool's driver and device plugin."
        )
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if 0 < usable < processes:
        raise HardwareError(f"{processes} processes need a GPU each, and there are {usable}. Lower --processes.")


def has_bf16(device: torch.device) -> bool:
    """Return whether bf16 runs in hardware. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type == "cpu":
        return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(_cpu_flags())
    return False


def choose_precision(wanted: str, device: torch.device) -> str:
    """Return `bf16` or `fp32` for a value of train.precision. Raise HardwareError if the device lacks it."""
    if wanted == "bf16" and not has_bf16(device):
        raise HardwareError(f"train.precision is bf16, which this {device.type} device lacks. Set it to auto or fp32.")
    return "bf16" if wanted != "fp32" and has_bf16(device) else "fp32"


def respect_cpu_limit(limit_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> None:
    """Lower torch's threads to this process's share of the container's CPU limit.

    torch counts the node's cores, and more threads than a pod's limit get throttled.
    """
    try:
        quota, period = map(int, limit_file.read_text().split())
    except (OSError, ValueError):
        return
    share = math.ceil(quota / period / int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    torch.set_num_threads(min(share, torch.get_num_threads()))


def keep_freed_memory() -> None:
    """Make the allocator keep freed memory for reuse.

    By default glibc hands each large tensor back to the kernel, which has to zero it again for the next, page by page.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MMAP_MAX, 0)


@contextlib.contextmanager
def allowing_tf32(device: torch.device, precision: str) -> Iterator[None]:
    """Allow TF32 within the block, for the products that a bf16 run on a GPU leaves in fp32."""
    before = torch.get_float32_matmul_precision()
    if device.type == "cuda" and precision == "bf16":
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        if torch.get_float32_matmul_precision() != before:
            torch.set_float32_matmul_precision(before)


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed torch's generators for the CPU and for this device.

    `torch.manual_seed` spends a millisecond on the kinds of device that are not there.
    """
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return the tensor on the device.

    A copy from pinned memory doesn't wait for the GPU, so the next batch is made and sent while it computes.
    """
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _cpu_flags() -> set[str]:
    try:
        return set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()
