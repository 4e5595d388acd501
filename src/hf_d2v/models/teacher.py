"""The teacher: an fp32 moving average of the student, which follows the optimizer with no help from the caller."""

import copy
import weakref
from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .configuration import D2VConfig
from .replaceable import Replaceable

_students: "weakref.WeakKeyDictionary[Teacher, nn.Module]" = weakref.WeakKeyDictionary()
_stepping: "weakref.WeakSet[torch.optim.Optimizer]" = weakref.WeakSet()


def ema_rate(config: D2VConfig, update: Tensor) -> Tensor:
    """One minus the decay, which fp32 could not tell from 1 precisely enough."""
    progress = (update / config.ema_anneal_end_step).clamp(max=1) if config.ema_anneal_end_step else update**0
    return (1 - config.ema_decay) * (1 - progress) + (1 - config.ema_end_decay) * progress


def _local(weight: Any) -> Tensor:
    """Student and teacher are sharded alike, if at all, so each process averages its own shards."""
    return weight.to_local() if hasattr(weight, "to_local") else weight


@Replaceable
def move_towards(weights: list[Tensor], sources: list[Tensor], rate: Tensor) -> None:
    """Moves each weight that share of the way to its source, in place."""
    for weight, source in zip(weights, sources, strict=True):
        weight.lerp_(source.float(), rate)


class Teacher(nn.Module):
    """A copy of the student's encoder, and of its front end unless that is shared and so runs once for both.

    Any other shared module is a copy too, with a decay of zero. That keeps the teacher one self-contained network.
    """

    num_updates: Tensor

    def __init__(self, config: D2VConfig, student: Any) -> None:
        super().__init__()
        self.config = config
        self.frontend = None if "frontend" in config.teacher_shares else copy.deepcopy(student.frontend).float()
        self.encoder = copy.deepcopy(student.encoder).float()
        self.register_buffer("num_updates", torch.zeros((), dtype=torch.long))
        self.requires_grad_(False).eval()
        self.follows_optimizer = True  # false in a loop that calls `move` itself
        self._moved_by_optimizer = False
        self._ever_moved = False
        self._student_values: set[float] = set()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follows `model.to()` to another device but not to another dtype: in 16 bits the average stalls."""

        def keep_dtype(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(keep_dtype, recurse)

    @torch.no_grad()
    def copy_from(self, student: nn.Module) -> None:
        for name, weight in self.named_parameters():
            weight.copy_(student.get_parameter(name))

    def update(self, student: nn.Module) -> None:
        """Moves once, unless the optimizer step just taken has already done so."""
        if not self._moved_by_optimizer:
            self.move(student)
        self._moved_by_optimizer = False

    @torch.no_grad()
    def move(self, student: nn.Module, skipped: Tensor | None = None) -> None:
        """One step of the average, unless the optimizer `skipped` its own. That flag stays on the device."""
        self._ever_moved = True
        moved = 1 if skipped is None else (skipped.reshape(()) == 0).to(self.num_updates)
        self.num_updates += moved
        shared = tuple(f"{name}." for name in self.config.teacher_shares)
        student_weights = dict(student.named_parameters())
        averaged, sources = [], []
        for name, weight in self.named_parameters():
            if f"{name}.".startswith(shared):
                _local(weight).copy_(_local(student_weights[name]))
            else:
                averaged.append(_local(weight))
                sources.append(_local(student_weights[name]))
        if averaged:
            move_towards(averaged, sources, moved * ema_rate(self.config, self.num_updates))

    def follow(self, student: nn.Module) -> None:
        """From now on, moves after each step of a `torch.optim` optimizer that holds the student's weights."""
        if self.follows_optimizer:
            _install_hook()
            _students[self] = student

    def check_following(self, student: nn.Module) -> None:
        """Called before each training pass. Raises if some engine trains the student and leaves the teacher behind."""
        self._moved_by_optimizer = False
        if self._ever_moved:
            return
        if missing := dict(self.named_parameters()).keys() - dict(student.named_parameters()).keys():
            raise ValueError(
                f"The student has no {min(missing)} for its teacher to follow. Adapters such as LoRA must be added to "
                "both: give peft the whole pretraining model, and target_modules that match in the teacher too."
            )
        if (weight := _first_trainable(student)) is None:
            return
        self._student_values.add(float(_local(weight.detach()).cpu().double().abs().sum()))
        # One or two changes may be a checkpoint being loaded.
        if len(self._student_values) > 3:
            raise RuntimeError(
                "The student is learning but its teacher has never been updated. With an optimizer that does not hold "
                "the model's own parameters, call model.update_teacher() after each step."
            )


def _first_trainable(student: Any) -> Tensor | None:
    """The weight that stands for the student, so that two optimizers over one model count as one step."""
    weights = chain(student.encoder.layers.parameters(), student.encoder.parameters(), student.frontend.parameters())
    return next((weight for weight in weights if weight.requires_grad), None)


@cache
def _install_hook() -> None:
    register_optimizer_step_pre_hook(lambda optimizer, *_: _stepping.add(optimizer))
    register_optimizer_step_post_hook(_after_step)


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if optimizer not in _stepping:  # a subclass's step that wraps its parent's
        return
    _stepping.remove(optimizer)
    for teacher, student in list(_students.items()):
        weight = _first_trainable(student)
        if any(held is weight for group in optimizer.param_groups for held in group["params"]):
            # A fused optimizer is called even when a gradient is not finite; it then changes nothing.
            teacher.move(student, getattr(optimizer, "found_inf", None))
            teacher._moved_by_optimizer = True
