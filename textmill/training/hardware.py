"""Which device trains, in which precision, on how many threads."""

import contextlib
import ctypes
import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import torch

from textmill.runtime.environment import requested_gpus
from textmill.runtime.errors import HardwareError
from textmill.runtime.text import counted

# Parameters of mallopt, as glibc's malloc.h numbers them.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_MALLOPT_DEFAULTS = {_M_TRIM_THRESHOLD: 128 * 1024, _M_MMAP_MAX: 65536}
# Families that were pretrained in bf16, and whose activations pass the largest number of fp16.
_OVERFLOWS_IN_FP16 = r"t5|gemma"

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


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
    if torch.cuda.is_available():
        _require_kernels(best_device())


def _require_kernels(device: torch.device) -> None:
    """Raise HardwareError if this build of torch has no code for the card, which it would only notice in a crash."""
    major, minor = torch.cuda.get_device_capability(device)
    own = 10 * major + minor
    builds = [
        (kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    # Compiled code runs on the later cards of its generation, and portable code on all later ones.
    if not builds or any(built <= own and (kind == "compute" or built // 10 == major) for kind, built in builds):
        return
    supported = ", ".join(f"{built / 10:.1f}" for kind, built in builds if kind == "sm")
    raise HardwareError(
        f"The {torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and this torch, for CUDA "
        f"{torch.version.cuda}, has code only for {supported}.\nUse other GPUs, or a build of torch for this card. "
        'CUDA_VISIBLE_DEVICES="" makes `textmill run` train on the CPU.'
    )


def has_bf16(device: torch.device) -> bool:
    """Return whether bf16 runs in hardware. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type == "cpu":
        return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(_cpu_flags())
    return False


def choose_precision(wanted: str, device: torch.device, model_type: str = "") -> str:
    """Return `bf16`, `fp16` or `fp32` for a value of train.precision. Raise HardwareError if the device lacks it."""
    offered = {"bf16": has_bf16(device), "fp16": device.type == "cuda", "fp32": True}
    if wanted == "auto":
        if re.search(_OVERFLOWS_IN_FP16, model_type):
            del offered["fp16"]
        return next(precision for precision, is_offered in offered.items() if is_offered)
    if not offered[wanted]:
        raise HardwareError(
            f"train.precision is {wanted}, which this {device.type} device lacks. Set it to auto or fp32."
        )
    return wanted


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


def return_freed_memory() -> None:
    """Undo `keep_freed_memory`, and hand what it has kept back to the system."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in _MALLOPT_DEFAULTS.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


@contextlib.contextmanager
def allowing_tf32(device: torch.device, precision: str) -> Iterator[None]:
    """Allow TF32 within the block, for the products that mixed precision on a GPU leaves in fp32."""
    before = torch.get_float32_matmul_precision()
    if device.type == "cuda" and precision != "fp32":
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        if torch.get_float32_matmul_precision() != before:
            torch.set_float32_matmul_precision(before)


def avoid_planned_attention() -> None:
    """Keep torch from choosing cuDNN's attention, which builds a plan for each new shape. Batches nearly all differ."""
    torch.backends.cuda.enable_cudnn_sdp(False)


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
