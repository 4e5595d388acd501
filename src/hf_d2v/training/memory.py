"""How many of a run's largest examples fit in one micro-batch, by trial passes."""

from collections.abc import Callable

import psutil
import torch
from torch import Tensor
from transformers import PreTrainedModel

from .hardware import Hardware

CPU_ACTIVATION_BYTES = 4 * 2**30  # larger micro-batches are no faster there
CPU_SHARE = 0.6  # of the free memory. The rest is for the teacher's features and temporaries, which are not counted
GPU_SHARE = 0.7  # of the free memory. The rest is for fragmentation, and for padding to a round length
TRIAL_SHARE = 0.2  # of the room, from which a trial is large enough to scale up

MakeBatch = Callable[[int], dict[str, Tensor]]  # of so many examples, each as large as any in the run


def examples_that_fit(model: PreTrainedModel, hardware: Hardware, make_batch: MakeBatch, limit: int) -> float:
    """At least 1. There is no need to try more than `limit`."""
    layerdrop = model.config.layerdrop
    model.config.layerdrop = 0  # the largest pass skips no block
    model.train()
    with torch.random.fork_rng([] if hardware.on_cpu else [hardware.device]):
        count = _on_cpu(model, hardware, make_batch) if hardware.on_cpu else _on_gpu(model, hardware, make_batch, limit)
    model.config.layerdrop = layerdrop
    return max(1, count)


def _training_state_bytes(model: PreTrainedModel, hardware: Hardware) -> float:
    """What is still to come: the gradients, which accumulate whole, and Adam's two moments."""
    weights = sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
    return weights * (1 + 2 / (hardware.processes.count if hardware.sharded else 1))


def _on_cpu(model: PreTrainedModel, hardware: Hardware, make_batch: MakeBatch) -> float:
    """By what a pass over two examples would keep for its backward pass."""
    sizes: list[int] = []
    with hardware.autocast(), torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), lambda x: x):
        model(**make_batch(2))
    free = psutil.virtual_memory().available / hardware.processes.on_node
    room = min(CPU_SHARE * (free - _training_state_bytes(model, hardware)), CPU_ACTIVATION_BYTES)
    return 2 * room / max(1, sum(sizes))


def _on_gpu(model: PreTrainedModel, hardware: Hardware, make_batch: MakeBatch, limit: int) -> float:
    """By the allocator's peak in ever larger passes, which includes what frozen layers and the teacher need."""
    torch.cuda.empty_cache()
    room = GPU_SHARE * (torch.cuda.mem_get_info(hardware.device)[0] - _training_state_bytes(model, hardware))
    count = 1
    while (peak := _peak_bytes(model, hardware, make_batch(count))) < TRIAL_SHARE * room and count < limit:
        count = min(4 * count, limit)
    model.zero_grad()
    torch.cuda.empty_cache()
    return count * room / peak


def _peak_bytes(model: PreTrainedModel, hardware: Hardware, batch: dict[str, Tensor]) -> int:
    before = torch.cuda.memory_allocated(hardware.device)
    torch.cuda.reset_peak_memory_stats(hardware.device)
    with hardware.autocast():
        loss = model(**{name: tensor.to(hardware.device) for name, tensor in batch.items()}).loss
    loss.backward()
    return torch.cuda.max_memory_allocated(hardware.device) - before
