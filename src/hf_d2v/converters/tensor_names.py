"""Renames tensors by table.

A table maps the start of a foreign name to the start of ours. `#` stands for a layer's number, and on our side
`#+2` or `#-1` shifts it. `q`, `k` and `v` name the parts of our fused `qkv`, which are joined later.
"""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from torch import Tensor

from ..errors import UserError
from ..models.heads import HEADS

Table: TypeAlias = dict[str, str]
Tensors: TypeAlias = dict[str, Tensor]

LAYER = "d2v.encoder.layers.#"
# Counters and indices, which follow from the config.
BOOKKEEPING = ("version", "position_ids", "relative_position_index", "_float_tensor")

# timm's names, which BEiT's code and fairseq's 2.0 models both use.
TIMM_BLOCK = {
    "norm1": "attention_norm",
    "attn.qkv": "qkv",
    "attn.proj": "out",
    "norm2": "output_norm",
    "mlp.fc1": "fc1",
    "mlp.fc2": "fc2",
}
TIMM_HEAD = {"fc_norm": "classifier_norm", "head": "classifier"}


def nested(their_module: str, our_module: str, parts: Table) -> Table:
    """The table for a module, from the table of its parts."""
    return {f"{their_module}.{theirs}": f"{our_module}.{ours}" for theirs, ours in parts.items()}


def translate(name: str, table: Table) -> str | None:
    """Renames by the first row whose key starts the name. None if no row does."""
    for old, new in table.items():
        pattern = re.escape(old).replace(r"\#", r"(?P<layer>\d+)")
        match = re.match(pattern + r"(?=\.|$)", name)
        if match is None:
            continue
        placeholder = re.search(r"#([+-]\d+)?", new)
        if placeholder:
            layer = int(match["layer"]) + int(placeholder[1] or 0)
            new = new.replace(placeholder[0], str(layer))
        return new + name[match.end() :]
    return None


def rename(tensors: Mapping[str, object], table: Table, prefix: str = "") -> Tensors:
    """The tensors under our names, in fp32. `prefix` is a pattern for what may stand before the table's names."""
    renamed: Tensors = {}
    for name, tensor in tensors.items():
        if name.endswith(BOOKKEEPING):
            continue
        our_name = translate(re.sub(f"^{prefix}", "", name), table)
        if our_name is None or our_name in renamed or not isinstance(tensor, Tensor):
            raise UserError(f"the tensor {name} has no place in a data2vec model")
        renamed[our_name] = tensor.float()
    return renamed


def head_in(our_names: Iterable[str]) -> str:
    """The head that a model with those tensors has."""
    modules = {name.partition(".")[0] for name in our_names}
    for name, head in HEADS.items():
        if head.modules and head.modules[0] in modules:
            return name
    return "encoder"


def list_modules(names: Iterable[str]) -> str:
    """A short list, for a message, of the modules that hold those tensors."""
    modules = {re.sub(r"(\.\d+\..*|\.weight|\.bias)$", "", name) for name in names}
    return ", ".join(sorted(modules))
