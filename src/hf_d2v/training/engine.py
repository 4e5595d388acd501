"""A model and its optimizer over the run's processes: copied to each (DDP), or sharded among them (FSDP2)."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor
from transformers import PreTrainedModel

from ..models.transformer import Block
from .checkpoints import OPTIMIZER_FILE
from .migration import migrated_optimizer
from .optimization import make_optimizer, skip_unless_finite
from .run import Run
from .schedule import Schedule


def _whole(tensor: Any) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


class Engine:
    """What it saves is whole, and so loads on any number of processes, sharded or not."""

    def __init__(self, model: PreTrainedModel, run: Run, schedule: Schedule) -> None:
        self.model, self.settings, self.hardware = model, schedule.settings, run.hardware
        self.sharded = run.hardware.sharded
        AcceleratorState._reset_state()  # an earlier run in this process may have set another precision
        ddp = DistributedDataParallelKwargs(
            gradient_as_bucket_view=True,
            broadcast_buffers=False,  # the only buffer is the teacher's count, which every process keeps alike
            find_unused_parameters=schedule.head_only_steps > run.folder.step,
        )
        self.accelerator = Accelerator(
            cpu=run.hardware.on_cpu,
            mixed_precision=run.hardware.precision,
            log_with=schedule.settings.report_to or None,
            project_dir=run.folder.path,
            kwargs_handlers=[ddp],
        )
        self.network = self._shard() if self.sharded else self.accelerator.prepare(model)
        self.adam = make_optimizer(model, schedule.settings)
        self.optimizer = self.accelerator.prepare(self.adam)
        self.weights = [weight for group in self.adam.param_groups for weight in group["params"]]
        self.peak_rates = [group["lr"] for group in self.adam.param_groups]
        self._encoder_weights = [weight for weight in model.d2v.parameters() if weight.requires_grad]
        self._only_head = False
        if run.folder.checkpoint:
            self._load(run.folder.checkpoint)

    def _shard(self) -> Any:
        """The teacher's blocks as the student's, so that the moving average needs no communication."""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(self.hardware.device.type, (self.hardware.processes.count,))
        for block in [module for module in self.model.modules() if isinstance(module, Block)]:
            fully_shard(block, mesh=mesh)
        return fully_shard(self.model, mesh=mesh)

    def train_only_head(self, only_head: bool) -> None:
        """A new head's first gradients would only damage the encoder, so that is kept still and out of their way."""
        if only_head != self._only_head and not self.sharded:  # FSDP settles on its first pass which weights learn
            for weight in self._encoder_weights:
                weight.requires_grad = not only_head
        self._only_head = only_head

    def backward(self, batch: dict[str, Any], last: bool) -> Any:
        """Adds a micro-batch's gradient. The processes exchange theirs only after the `last` of a step."""
        if self.sharded:
            self.network.set_requires_gradient_sync(last)
        exchange = nullcontext() if last or self.sharded else self.accelerator.no_sync(self.network)
        with exchange, self.hardware.compiled():
            with self.hardware.autocast():
                output = self.network(**batch)
            self.accelerator.backward(output.loss * self.hardware.processes.count)  # they average; shares must add
        return output

    @property
    def rate(self) -> float:
        """The highest learning rate of the last step."""
        return self.optimizer.param_groups[0]["lr"]

    def step(self, rate_factor: float) -> Tensor:
        """Moves the weights at that share of their peak rates, unless the gradient is not finite. Returns its norm."""
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * rate_factor
        if self._only_head:
            self.model.d2v.zero_grad()
        self.accelerator.unscale_gradients()
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        norm = _whole(torch.nn.utils.get_total_norm(gradients, foreach=True))
        if self.settings.max_grad_norm:
            torch.nn.utils.clip_grads_with_norm_(self.weights, self.settings.max_grad_norm, norm, foreach=True)
        if not self.accelerator.scaler:
            skip_unless_finite(self.adam, norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

    @contextmanager
    def evaluating(self) -> Iterator[Any]:
        """The model, whole, so that each process may call any part of it as often as it needs."""
        parts = [module for module in self.model.modules() if hasattr(module, "unshard")]
        for part in parts:
            part.set_reshard_after_forward(False, recurse=False)
            part.unshard()
        with torch.no_grad():
            yield self.model.eval()
        for part in parts:
            part.set_reshard_after_forward(part is not self.model, recurse=False)
            part.reshard()
        self.model.train()

    def save(self, folder: Path) -> None:
        is_main = self.hardware.processes.is_main

        def gathered(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            return {name: whole.cpu() for name, x in tensors.items() if (whole := _whole(x)) is not None and is_main}

        weights, state = gathered(self.model.state_dict()), self.optimizer.state_dict()
        state["state"] = {index: gathered(moments) for index, moments in state["state"].items()}
        if is_main:
            self.model.save_pretrained(folder, state_dict=weights)
            scaler = self.accelerator.scaler and self.accelerator.scaler.state_dict()
            torch.save({"optimizer": state, "scaler": scaler}, folder / OPTIMIZER_FILE)

    def _load(self, folder: Path) -> None:
        saved = torch.load(folder / OPTIMIZER_FILE, map_location="cpu", weights_only=True, mmap=self.sharded)
        saved = migrated_optimizer(saved, folder)
        for index, moments in saved["optimizer"]["state"].items() if self.sharded else ():
            from torch.distributed.tensor import distribute_tensor

            like: Any = self.weights[index]
            moments["step"] = moments["step"].clone()  # a file that is still mapped cannot be deleted on NFS
            for name in ("exp_avg", "exp_avg_sq"):
                moments[name] = distribute_tensor(
                    moments[name], like.device_mesh, like.placements, src_data_rank=None
                ).clone()
        self.optimizer.load_state_dict(saved["optimizer"])
        if self.accelerator.scaler and saved["scaler"]:
            self.accelerator.scaler.load_state_dict(saved["scaler"])
