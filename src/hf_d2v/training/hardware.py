"""Fits a run to the machine: device, precision, compilation, loader workers and the allocator."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from transformers import PreTrainedModel

from ..acceleration.compilation import compiled
from ..acceleration.devices import fast_bf16, has_triton
from ..errors import UserError
from ..recipes.settings import Settings
from .processes import Processes


def keep_freed_memory() -> None:
    """Stops glibc from handing large tensors back to the system, only to fault them in again on the next step.

    It affects the whole process, so it is for a program to call. The command line does.
    """
    library, version = platform.libc_ver()
    # Older releases refuse so high a threshold, and setting only the other would stop theirs from adapting.
    if library == "glibc" and [int(part) for part in version.split(".")[:2]] >= [2, 35]:
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


class Hardware:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.on_cpu = settings, settings.use_cpu or not torch.cuda.is_available()
        # Accelerate would shard the model in its own way on GPUs, and silently not at all on CPUs.
        by_launcher = os.environ.pop("ACCELERATE_USE_FSDP", "").lower() == "true"
        self.processes = processes = Processes(self.on_cpu)
        self.device = processes.device
        self.sharded = processes.count > 1 and (by_launcher or settings.fsdp)

        if settings.fp16 and (self.on_cpu or settings.bf16 or self.sharded):
            raise UserError("--fp16 needs a GPU, and cannot be combined with --bf16 or --fsdp")
        bf16 = fast_bf16(self.device) if settings.bf16 is None else settings.bf16
        # A GPU without bf16, such as a T4, is several times as fast in fp16 as in fp32.
        suits_fp16 = settings.bf16 is None and not (bf16 or self.on_cpu or self.sharded)
        fp16 = suits_fp16 if settings.fp16 is None else settings.fp16
        self.precision = "fp16" if fp16 else "bf16" if bf16 else "no"
        can_compile = not self.on_cpu and has_triton()
        self.compiles = can_compile if settings.torch_compile is None else settings.torch_compile

        # On a CPU the workers take their cores from the arithmetic, so a small machine gets none.
        cores = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1) // processes.on_node
        workers = min(8, cores // 8 if self.on_cpu else max(1, cores - 1))
        workers = -processes.all_reduce_max(
            -workers
        )  # alike everywhere, since a stream is dealt out as the loaders read ahead
        self.workers = workers if settings.dataloader_num_workers is None else settings.dataloader_num_workers

    def __str__(self) -> str:
        name = "cpu" if self.on_cpu else torch.cuda.get_device_name(self.device)
        precision = "fp32" if self.precision == "no" else self.precision
        return f"{self.processes.count} x {name} in {precision}{', sharded' * self.sharded}"

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.precision != "no")

    def seed(self, step: int) -> None:
        """Seeding each step makes dropout the same after a resume, with no generator state to save."""
        seeds = np.random.SeedSequence([self.settings.seed, step, self.processes.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))

    def prepare(self, model: PreTrainedModel) -> None:
        if self.settings.gradient_checkpointing and model.config.is_transformer:
            enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
            enable()

    def compiled(self) -> AbstractContextManager[None]:
        """For the forward and backward pass of a training step. Evaluation is too rare to be worth its own graphs."""
        was_not_asked_for = self.settings.torch_compile is None
        return compiled(fall_back=was_not_asked_for) if self.compiles else nullcontext()
