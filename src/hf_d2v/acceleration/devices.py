"""What the device at hand can do."""

import logging
from functools import cache

import torch
from torch import Tensor

logger = logging.getLogger(__name__)
CPU = torch.cpu.get_capabilities()


def fast_bf16(device: torch.device) -> bool:
    """Whether the device has bf16 instructions. Emulated bf16 is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(CPU.get("avx512_bf16"))


def is_eager() -> bool:
    """False while a compiler or an exporter traces the code. Those are given the plain operators."""
    return not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def on_cpu(x: Tensor) -> bool:
    """Whether the CPU's fast paths apply."""
    return x.is_cpu and is_eager()


def on_gpu(x: Tensor) -> bool:
    """Whether a GPU's fast paths apply."""
    return x.is_cuda


@cache
def has_triton() -> bool:
    """Whether GPU kernels can be built here, which takes Triton, a C compiler, Python's headers and a recent GPU."""
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's own launcher
    except Exception as error:  # a missing compiler or header raises whatever the build happened to meet
        logger.warning("Triton cannot build GPU kernels here, so slower ones are used: %s", error)
        return False
    return True
