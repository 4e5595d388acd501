"""Beam search over a speller's characters, scored together with CTC. The blank stands for the start and the end."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .speller import Speller

IMPOSSIBLE = -1e10


class Spelling(NamedTuple):
    score: float
    labels: list[int]
    frames: list[int]  # where the attention peaked for each
    probabilities: list[float]  # that the speller gave them


class CTCPrefixes:
    """For each hypothesis and count of frames, the log-probability that those frames spell it."""

    def __init__(self, log_probs: Tensor, blank: int) -> None:
        self.log_probs, self.blank = log_probs.double().T, blank
        self.totals = F.pad(self.log_probs.cumsum(1), (1, 0))
        # By whether the last of the frames is a blank or a label.
        self.after_blank = self.totals[blank][None]
        self.after_label = torch.full_like(self.after_blank, IMPOSSIBLE)

    def score(self, last: Tensor, candidates: Tensor) -> Tensor:
        """That the transcript begins with each hypothesis and candidate, or for the blank that it is the hypothesis."""
        either = self.after_blank.logaddexp(self.after_label)
        # The same label again needs a blank in between.
        self.before = torch.where((candidates == last[:, None])[..., None], self.after_blank[:, None], either[:, None])
        prefix = (self.before[..., :-1] + self.log_probs[candidates]).logsumexp(-1)
        return torch.where(candidates == self.blank, either[:, -1:], prefix)

    def extend(self, rows: Tensor, columns: Tensor, labels: Tensor) -> None:
        self.after_label = self._stay(self.before[rows, columns], self.totals[labels])
        self.after_blank = self._stay(self.after_label, self.totals[self.blank])

    @staticmethod
    def _stay(entering: Tensor, totals: Tensor) -> Tensor:
        """Enters a symbol at any frame and stays on it. The recursion over frames is one cumulative sum."""
        return F.pad(totals[..., 1:] + (entering - totals)[..., :-1].logcumsumexp(-1), (1, 0), value=IMPOSSIBLE)


def search(
    speller: Speller, frames: Tensor, ctc: Tensor | None, ctc_weight: float, width: int, blank: int, limit: int
) -> list[Spelling]:
    """The finished hypotheses for one clip's `frames`, best first. `ctc` are its log-probabilities."""
    memory, state = speller.start(frames[None], torch.ones(1, len(frames), dtype=torch.bool, device=frames.device))
    prefixes = None if ctc is None else CTCPrefixes(ctc, blank)
    last, spelled = torch.full((1,), blank, device=frames.device), frames.new_zeros(1, dtype=torch.float64)
    beam, finished = [Spelling(0.0, [], [], [])], list[Spelling]()
    for length in range(limit + 1):
        logits, state = speller.step(last, state, memory)
        log_probs = logits.float().log_softmax(-1)
        # CTC scores only the speller's likelier characters, and always the end.
        others = log_probs.index_fill(1, last.new_tensor([blank]), torch.inf)
        candidates = others.topk(min(log_probs.shape[1], 2 * width + 4) if length < limit else 1).indices
        own = spelled[:, None] + log_probs.gather(1, candidates)
        scores = own if prefixes is None else own.lerp(prefixes.score(last, candidates), ctc_weight)
        best, places = scores.flatten().topk(min(width, scores.numel()))
        rows, columns = places // scores.shape[1], places % scores.shape[1]
        last, peaks, going = candidates[rows, columns], state.attention.argmax(1).tolist(), []
        chances = log_probs[rows, last].exp().tolist()
        for score, row, label, chance in zip(best.tolist(), rows.tolist(), last.tolist(), chances, strict=True):
            _, labels, at, before = beam[row]
            if label == blank:
                finished.append(beam[row]._replace(score=score))
            else:
                going.append(Spelling(score, [*labels, label], [*at, peaks[row]], [*before, chance]))
        # A score only falls as its hypothesis grows.
        if not going or (finished and max(finished).score >= going[0].score):
            break
        on = last != blank
        beam, last, state, spelled = going, last[on], state.rows(rows[on]), own[rows, columns][on]
        if prefixes is not None:
            prefixes.extend(rows[on], columns[on], last)
    return sorted(finished, reverse=True)
