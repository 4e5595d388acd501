"""Runs a converter, and checks that every tensor has a place in our model and every place a tensor."""

import logging
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import UserError
from ..models.configuration import D2VConfig
from ..models.registry import model_classes
from .interface import Converter
from .settings import required
from .tensor_names import Tensors, head_in, list_modules

logger = logging.getLogger(__name__)


@dataclass
class Converted:
    """A foreign model as one of ours."""

    config: D2VConfig
    tensors: Tensors  # the state dict of the class that `config.architectures` names
    facts: dict[str, str]  # what it came from, and what was left out or added; for the model card


def assemble(converter: Converter) -> Converted:
    """Converts a model, and logs whatever was left out or newly initialised."""
    weights = converter.weights()
    config = converter.config(weights.tensors)
    head = head_in(weights.tensors)
    if head not in model_classes(config):
        raise UserError(f"a {config.modality} model cannot have its {head} head")
    facts = {"Converted from": converter.origin()}

    tensors = _fuse_attention(converter.adapt(weights.tensors, config), config)
    left_out = weights.left_out
    if head == "pretraining":
        teacher = _fuse_attention(converter.adapt(weights.teacher, config), config)
        tensors |= _teacher_tensors(config, tensors, teacher)
        tensors["teacher.num_updates"] = torch.tensor(weights.num_updates)
    elif weights.teacher:
        left_out = [*left_out, "the teacher"]

    with torch.device("meta"):  # only the names and shapes are needed
        model = model_classes(config)[head](config)
    config.architectures = [type(model).__name__]
    prefix = "d2v." if head == "encoder" else ""
    places = model.state_dict(prefix=prefix)

    needs_mask_token = "d2v.mask_token" in places and "d2v.mask_token" not in tensors
    if needs_mask_token and converter.may_lack_mask_token and head != "pretraining":
        tensors["d2v.mask_token"] = torch.zeros(config.hidden_size)
        facts["Newly initialised"] = "the mask token, as zeros; only training reads it"
    if left_out:
        facts["Left out"] = list_modules(left_out)

    _check_names(tensors, places)
    fitted = {name.removeprefix(prefix): _fit(name, tensors[name], place) for name, place in places.items()}
    _log(facts, converter.unread_settings())
    return Converted(config, fitted, facts)


def _fuse_attention(tensors: Tensors, config: D2VConfig) -> Tensors:
    """Joins each block's `q`, `k` and `v` into `qkv`."""
    fused = dict(tensors)
    blocks = [name.removesuffix(".fc1.weight") for name in tensors if name.endswith(".fc1.weight")]
    for block in blocks:
        if f"{block}.q.weight" in tensors:
            names = [f"{block}.{part}.weight" for part in "qkv"]
            fused[f"{block}.qkv.weight"] = torch.cat([required(tensors, name) for name in names])
            for name in names:
                del fused[name]
        if f"{block}.qkv.bias" not in tensors:  # BEiT has no bias for the keys, and a ViT may have none at all
            zeros = torch.zeros(config.hidden_size)
            fused[f"{block}.qkv.bias"] = torch.cat([fused.pop(f"{block}.{part}.bias", zeros) for part in "qkv"])
    return fused


def _teacher_tensors(config: D2VConfig, student: Tensors, averaged: Tensors) -> Tensors:
    """Our teacher: the source's averaged tensors, and copies of the student's for the modules that they share."""
    if not averaged:
        logger.warning("The checkpoint has no teacher, so the teacher starts as a copy of the student.")
    shared = tuple(f"d2v.{module}." for module in config.teacher_shares)
    # A shared front end is not stored twice.
    stored = ("d2v.encoder.",) if "frontend" in config.teacher_shares else ("d2v.encoder.", "d2v.frontend.")
    teacher = {}
    for name, tensor in student.items():
        if name.startswith(stored):
            is_copy = not averaged or f"{name}.".startswith(shared)
            teacher[name.replace("d2v.", "teacher.", 1)] = tensor.clone() if is_copy else required(averaged, name)
    return teacher


def _check_names(tensors: Tensors, places: Tensors) -> None:
    unmatched = sorted(tensors.keys() ^ places.keys())
    if unmatched and unmatched[0] in places:
        raise UserError(f"its config needs the tensor {unmatched[0]}")
    if unmatched:
        raise UserError(f"its config has no place for the tensor {unmatched[0]}")


def _fit(name: str, tensor: Tensor, place: Tensor) -> Tensor:
    """Gives a tensor the shape of its place, where the two differ only in layout."""
    if name.endswith("attention_bias.scale") and tensor.numel() in (1, len(place)):
        tensor = tensor.flatten().expand_as(place)  # one ALiBi scale may serve all heads
    elif name.endswith(("_token", "frontend.projection.weight")) and tensor.numel() == place.numel():
        tensor = tensor.reshape(place.shape)  # tokens have a batch axis there, and patches are read by a convolution
    if tensor.shape != place.shape:
        raise UserError(f"{name} has shape {list(tensor.shape)}, but its config says {list(place.shape)}")
    return tensor.contiguous()


def _log(facts: dict[str, str], unread_settings: set[str]) -> None:
    sentences = [f"{what} {value}." if what.endswith("from") else f"{what}: {value}." for what, value in facts.items()]
    logger.info("%s", " ".join(sentences))
    if unread_settings:
        logger.info("Settings that were not carried over: %s", ", ".join(sorted(unread_settings)))
