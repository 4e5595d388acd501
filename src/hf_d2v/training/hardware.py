"""Fits a run to the machine: device, precision, micro-batches, loader workers and the allocator."""

import ctypes
import math
import os
import platform
from typing import Any

import torch
from accelerate import PartialState

from ..errors import UserError
from ..models.kernels import fast_bf16
from .run_data import RunData

CPU_ACTIVATION_BYTES = 6 * 2**30  # larger micro-batches are no faster there


def keep_freed_memory() -> None:
    """Stops glibc from handing large tensors back to the system, only to fault them in again on the next step.

    It affects the whole process, so it is for a program to call. The command line does.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


class Hardware:
    def __init__(self, settings: Any) -> None:
        self.settings = settings
        # Unless told that it is on a CPU, Accelerate runs the processes of `torchrun` as independent copies.
        self.on_cpu = settings.use_cpu or not torch.cuda.is_available()
        self.state = PartialState(cpu=self.on_cpu)
        self.device, self.processes = self.state.device, self.state.num_processes
        if int(os.environ.get("WORLD_SIZE", 1)) != self.processes:
            raise UserError("the launched processes did not join one run; start them with torchrun")

        if settings.fp16 and (self.on_cpu or settings.bf16):
            raise UserError("--fp16 needs a GPU, and cannot be combined with --bf16")
        bf16 = fast_bf16(self.device) if settings.bf16 is None else settings.bf16
        self.precision = "fp16" if settings.fp16 else "bf16" if bf16 else "no"

        # On a CPU the workers take their cores from the arithmetic, so a small machine gets none.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(8, cores // 8 if self.on_cpu else max(1, cores - 1))
        self.workers = workers if settings.dataloader_num_workers is None else settings.dataloader_num_workers

    def __str__(self) -> str:
        return f"{self.processes} x {self.device.type} in {'fp32' if self.precision == 'no' else self.precision}"

    def prepare(self, model: Any) -> None:
        if self.settings.gradient_checkpointing and model.config.is_transformer:
            enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
            enable()
        if self.settings.torch_compile:
            for module in model.modules():
                if type(module).__name__ in model._no_split_modules:
                    module.compile(dynamic=True)
        model.to(self.device)

    def micro_batch(self, data: RunData, views: int = 1) -> float:
        """How much fits at once, in the units of the data's plan."""
        if self.settings.micro_batch:
            return self.settings.micro_batch
        memory = CPU_ACTIVATION_BYTES if self.on_cpu else torch.cuda.get_device_properties(self.device).total_memory / 2
        return data.plan.sizes.max() * memory / _activation_bytes(data.inputs.config, data.train.most_tokens(), views)

    def accumulation(self, data: RunData, views: int = 1) -> int:
        """How many micro-batches each process takes to get through a step."""
        fitting = math.ceil(data.plan.step_size / self.processes / self.micro_batch(data, views))
        return self.settings.gradient_accumulation_steps or fitting


def _activation_bytes(config: Any, tokens: float, views: int) -> float:
    """A generous estimate of what the backward pass holds for one example."""
    kept = 1 - config.mask_prob if config.drop_masked_tokens and views > 1 else 1
    block = 14 * config.hidden_size + 3 * config.intermediate_size + 3 * config.num_attention_heads * kept * tokens
    unfolded = config.decoder_kernel if config.decoder_groups == 1 else 0
    convolutions, frontend = (4 + unfolded) * config.decoder_layers * config.decoder_size + 4 * config.hidden_size, 0
    if config.modality == "audio" and not config.is_grid:
        convolutions += 4 * config.num_conv_pos_embeddings * config.hidden_size
        bins = 1 if config.is_transformer else config.num_mel_bins
        frontend = sum(
            3 * bins * width * math.prod(config.conv_stride[i + 1 :]) for i, width in enumerate(config.conv_dim)
        )
    return 4 * tokens * (frontend + views * (convolutions + kept * config.num_hidden_layers * block))
