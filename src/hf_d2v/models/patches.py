"""Square patches of an image or a spectrogram as tokens."""

from torch import Tensor, nn

from .operations import linear


class Patches(nn.Module):
    """A convolution whose stride is its kernel, computed as one product."""

    def __init__(self, channels: int, size: int, width: int) -> None:
        super().__init__()
        self.size = size
        self.projection = nn.Linear(channels * size**2, width)

    def embed(self, planes: Tensor) -> Tensor:
        """`[batch, channels, height, width]` to tokens in row-major order."""
        squares = planes.unflatten(3, (-1, self.size)).unflatten(2, (-1, self.size)).permute(0, 2, 4, 1, 3, 5)
        return linear(self.projection, squares.flatten(3).flatten(1, 2).to(self.projection.weight.dtype))
