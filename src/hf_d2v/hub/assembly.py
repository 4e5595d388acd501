"""Builds one of our models from tensors under our names, so that every tensor is either used or reported."""

import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..errors import UserError
from ..models.positions import sinusoids
from ..models.registry import model_classes
from .saved import SavedModel, modules
from .stored import Stored
from .tensor_names import BOOKKEEPING, Table, translate

logger = logging.getLogger(__name__)
Tensors = dict[str, Tensor]


def rename(tensors: Tensors, table: Table, wrappers: str = "", prenet: int = 0) -> Tensors:
    """`wrappers` is a pattern for what may stand in front of the table's names."""
    renamed: Tensors = {}
    for name, tensor in tensors.items():
        if not name.endswith(BOOKKEEPING):
            ours = translate(re.sub(f"^{wrappers}", "", name), table.items(), prenet)
            if ours is None or ours in renamed or not isinstance(tensor, Tensor):
                raise UserError(f"the tensor {name} has no place in a data2vec model")
            renamed[ours] = tensor.float()
    return renamed


def _in_our_form(config: Any, weights: Tensors) -> Tensors:
    weights = dict(weights)
    for layer in {name.rpartition(".")[0] for name in weights if ".layers." in name and name.endswith(".fc1.weight")}:
        block = layer.removesuffix("fc1")
        if f"{block}q.weight" in weights:
            weights[f"{block}qkv.weight"] = torch.cat([weights.pop(f"{block}{part}.weight") for part in "qkv"])
        if f"{block}qkv.bias" not in weights:  # BEiT has none for the keys, and a ViT may have none at all
            none = torch.zeros(config.hidden_size)
            weights[f"{block}qkv.bias"] = torch.cat([weights.pop(f"{block}{part}.bias", none) for part in "qkv"])
    conv = "d2v.encoder.positions.convs.0."
    for gain, direction in (
        ("weight_g", "weight_v"),
        ("parametrizations.weight.original0", "parametrizations.weight.original1"),
    ):
        if conv + gain in weights:  # weight norm
            unit = weights.pop(conv + direction)
            weights[conv + "weight"] = weights.pop(conv + gain) * unit / unit.norm(dim=(0, 1), keepdim=True)
    if (table := weights.get("d2v.encoder.positions.table")) is not None:  # its first row is the class token's
        weights["d2v.encoder.class_token"] = weights["d2v.encoder.class_token"] + table[:, :1]
        weights["d2v.encoder.positions.table"] = table[0, 1:]
    if (table := weights.pop("sinusoids", None)) is not None:
        columns = config.columns(table.shape[1])
        ours = sinusoids(table.shape[1] // columns, columns, config.hidden_size)
        if ours.shape != table.shape[1:] or not torch.allclose(ours, table[0], atol=2e-3):
            raise UserError("its fixed positions are not the usual sines and cosines")
    return weights


def _add_teacher(config: Any, weights: Tensors, averaged: Tensors, updates: int) -> None:
    if not averaged:
        logger.warning("The checkpoint has no teacher, so the teacher starts as a copy of the student.")
    shared = tuple(f"d2v.{name}." for name in config.teacher_shares)
    copied = ("d2v.encoder.",) if "frontend" in config.teacher_shares else ("d2v.encoder.", "d2v.frontend.")
    for name in [name for name in weights if name.startswith(copied)]:
        own = averaged and not f"{name}.".startswith(shared)
        weights[name.replace("d2v.", "teacher.", 1)] = averaged[name] if own else weights[name].clone()
    weights["teacher.num_updates"] = torch.tensor(updates)


def head_in(weights: Iterable[str]) -> str:
    owners = {name.partition(".")[0] for name in weights}
    heads = {"speller": "seq2seq", "lm_head": "ctc", "classifier": "classifier", "predictor": "pretraining"}
    return next((head for owner, head in heads.items() if owner in owners), "encoder")


def assemble(
    stored: Stored,
    origin: str,
    config: Any,
    weights: Tensors,
    make_processor: Callable[[], Any],
    *,
    teacher: Tensors | None = None,
    updates: int = 0,
    left_out: Iterable[str] = (),
    unread: Iterable[str] = (),
    may_lack_mask_token: bool = False,
) -> SavedModel:
    """Every tensor must have a place, and every place a tensor. `left_out` and `unread` are reported."""
    weights, head, facts = _in_our_form(config, weights), head_in(weights), {"Converted from": origin}
    if head == "pretraining":
        _add_teacher(config, weights, _in_our_form(config, teacher or {}), updates)
    elif teacher:
        left_out = [*left_out, "the teacher"]
    if head not in model_classes(config):
        raise UserError(f"a {config.modality} model cannot have its {head} head")
    with torch.device("meta"):
        model = model_classes(config)[head](config)
    prefix = "d2v." if head == "encoder" else ""
    places = {prefix + name: place for name, place in model.state_dict().items()}
    if may_lack_mask_token and "d2v.mask_token" in places.keys() - weights.keys():
        weights["d2v.mask_token"] = torch.zeros(config.hidden_size)
        facts["Newly initialised"] = "the mask token, as zeros; only training reads it"
    if odd := sorted(weights.keys() ^ places.keys()):
        raise UserError(f"its config {'needs' if odd[0] in places else 'has no place for'} the tensor {odd[0]}")
    for name, place in places.items():
        tensor = weights[name]
        if name.endswith("attention_bias.scale") and tensor.numel() in (1, len(place)):
            tensor = tensor.flatten().expand_as(place)
        elif name.endswith(("_token", "frontend.projection.weight")) and tensor.numel() == place.numel():
            tensor = tensor.reshape(place.shape)
        if tensor.shape != place.shape:
            raise UserError(f"{name} has shape {list(tensor.shape)}, but its config says {list(place.shape)}")
        weights[name] = tensor.contiguous()

    config.architectures = [type(model).__name__]
    facts |= {"Left out": modules(left_out)} if left_out else {}
    logger.info(
        "%s",
        " ".join(f"{what} {value}." if what.endswith("from") else f"{what}: {value}." for what, value in facts.items()),
    )
    if unread:
        logger.info("Settings that were not carried over: %s", ", ".join(sorted(unread)))
    return SavedModel(
        stored, config, {name.removeprefix(prefix): t for name, t in weights.items()}, make_processor, facts
    )
