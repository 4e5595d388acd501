"""Small things that would cost a GPU a wait, a cast or a launch for every tensor."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models import operations, teacher
from .devices import is_eager, on_gpu


def require(condition: Tensor, message: str) -> None:
    """The device checks it when it gets there."""
    if on_gpu(condition) or not is_eager():
        torch._assert_async(condition, message)
    else:
        operations.require.plain(condition, message)


def layer_norm(norm: nn.Module, x: Tensor) -> Tensor:
    """CUDA's autocast would cast the input up to fp32, and leave each later layer to cast the output down."""
    device = x.device.type
    if not (on_gpu(x) and torch.is_autocast_enabled(device)):
        return norm(x)
    half = torch.get_autocast_dtype(device)
    if x.dtype != half or type(norm) is not nn.LayerNorm or not is_eager():  # a compiler fuses the casts
        return norm(x).to(half)
    weight, bias = (norm.weight.to(half), norm.bias.to(half)) if norm.elementwise_affine else (None, None)
    with torch.autocast(device, enabled=False):  # the kernel still sums in fp32
        return F.layer_norm(x, norm.normalized_shape, weight, bias, norm.eps)


def move_towards(weights: list[Tensor], sources: list[Tensor], rate: Tensor) -> None:
    """In a few kernels for all the weights. `_foreach_lerp_` takes no rate that is still on the device."""
    if not on_gpu(rate):
        return teacher.move_towards.plain(weights, sources, rate)
    steps = torch._foreach_sub([source.float() for source in sources], weights)
    torch._foreach_mul_(steps, rate)
    torch._foreach_add_(weights, steps)
