"""An LSTM that writes one character a step, and looks at the frames through location-aware attention."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_seq2seq import D2VAudioSeq2SeqConfig
from .operations import Dropout


class Memory(NamedTuple):
    """What is attended to. One row may serve all the hypotheses of a beam."""

    frames: Tensor
    keys: Tensor
    valid: Tensor


class State(NamedTuple):
    hidden: Tensor  # `[batch, layers, width]`, as is the next
    cell: Tensor
    context: Tensor
    attention: Tensor

    def rows(self, chosen: Tensor) -> "State":
        return State(*(part[chosen] for part in self))


class Speller(nn.Module):
    def __init__(self, config: D2VAudioSeq2SeqConfig) -> None:
        super().__init__()
        width, encoder_width = config.speller_size, config.hidden_size
        self.width, self.kernel = width, config.location_kernel_size
        self.embedding = nn.Embedding(config.vocab_size, width)
        self.cells = nn.ModuleList(
            nn.LSTMCell(width + encoder_width * (i == 0), width) for i in range(config.speller_layers)
        )
        self.key, self.query = nn.Linear(encoder_width, width // 2 + 1), nn.Linear(width, width // 2 + 1, bias=False)
        self.location_filters = nn.Linear(self.kernel, config.location_channels, bias=False)
        self.location = nn.Linear(config.location_channels, width // 2 + 1, bias=False)
        self.energy = nn.Linear(width // 2 + 1, 1, bias=False)
        self.dropout = Dropout(config.speller_dropout)
        self.output = nn.Linear(width + encoder_width, config.vocab_size)

    def start(self, frames: Tensor, valid: Tensor) -> tuple[Memory, State]:
        """The attention begins on the first frame."""
        zeros = frames.new_zeros(len(frames), len(self.cells), self.width)
        first = F.pad(frames.new_ones(len(frames), 1), (0, frames.shape[1] - 1))
        return Memory(frames, self.key(frames), valid), State(zeros, zeros, 0 * frames[:, 0], first)

    def step(self, previous: Tensor, state: State, memory: Memory) -> tuple[Tensor, State]:
        """The logits of the character that follows `previous`."""
        x, layers = torch.cat([self.embedding(previous), state.context], dim=1), []
        for depth, cell in enumerate(self.cells):
            layers.append(cell(x, (state.hidden[:, depth], state.cell[:, depth])))
            x = self.dropout(layers[-1][0])
        around = F.pad(state.attention, (self.kernel // 2,) * 2).unfold(1, self.kernel, 1)
        energies = self.energy(
            (memory.keys + self.query(x)[:, None] + self.location(self.location_filters(around))).tanh()
        )
        attention = energies[..., 0].float().where(memory.valid, -1e30).softmax(1).to(memory.frames.dtype)
        context = (attention[:, None] @ memory.frames)[:, 0]
        hidden, cells = (torch.stack(parts, dim=1) for parts in zip(*layers, strict=True))
        return self.output(torch.cat([x, self.dropout(context)], dim=1)), State(hidden, cells, context, attention)

    def forward(self, previous: Tensor, frames: Tensor, valid: Tensor) -> Tensor:
        """`[batch, steps, vocabulary]`, given the true character before each."""
        (memory, state), logits = self.start(frames, valid), []
        for column in previous.unbind(1):
            step, state = self.step(column, state, memory)
            logits.append(step)
        return torch.stack(logits, dim=1)
