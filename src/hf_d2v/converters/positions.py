"""Position tables that several architectures store in another form than ours."""

import torch

from ..errors import UserError
from ..models.configuration import D2VConfig
from ..models.positions import sinusoids
from .settings import required
from .tensor_names import Tensors

POSITION_TABLE = "d2v.encoder.positions.table"
CLASS_TOKEN = "d2v.encoder.class_token"
SINUSOIDS = "sinusoids"  # what a tensor table calls stored sines and cosines, which our models compute


def fold_class_position(tensors: Tensors) -> Tensors:
    """Adds the first row of a learned table, which is the class token's position, to the class token itself."""
    if POSITION_TABLE not in tensors:
        return tensors
    table = tensors[POSITION_TABLE]  # [1, 1 + patches, width]
    return tensors | {CLASS_TOKEN: required(tensors, CLASS_TOKEN) + table[:, :1], POSITION_TABLE: table[0, 1:]}


def drop_sinusoids(tensors: Tensors, config: D2VConfig) -> Tensors:
    """Removes a table of fixed positions, after checking that our model computes the same."""
    if SINUSOIDS not in tensors:
        return tensors
    table = tensors[SINUSOIDS][0]  # [patches, width]
    columns = config.columns(len(table))
    ours = sinusoids(len(table) // columns, columns, config.hidden_size)
    if ours.shape != table.shape or not torch.allclose(ours, table, atol=2e-3):
        raise UserError("its fixed positions are not the usual sines and cosines")
    return {name: tensor for name, tensor in tensors.items() if name != SINUSOIDS}
