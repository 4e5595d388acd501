"""When each label is heard: the runs of frames whose score reaches a threshold."""

from typing import Any

import numpy as np

from ..modalities.audio.windows import Window, counted_frames
from ..models.configuration import D2VConfig


class Events:
    """Takes a recording's windows in order, and keeps only the runs."""

    def __init__(self, config: D2VConfig, threshold: float) -> None:
        self.config, self.threshold = config, threshold
        self.runs: dict[int, list[list[Any]]] = {}  # by label: first sample, last sample and peak score

    def add(self, window: Window, frame_scores: np.ndarray) -> None:
        counted, hop = counted_frames(self.config, window), self.config.inputs_to_logits_ratio
        scores = frame_scores[counted]
        bounds = [
            window.first,
            *(window.start + hop * frame for frame in range(counted.start + 1, counted.stop)),
            window.last,
        ]
        edges = np.diff((scores >= self.threshold).T, prepend=False, append=False)
        for (label, first), (_, last) in np.argwhere(edges).reshape(-1, 2, 2).tolist():
            runs, peak = self.runs.setdefault(label, []), float(scores[first:last, label].max())
            if runs and runs[-1][1] == bounds[first]:  # it goes on from the window before
                runs[-1][1:] = bounds[last], max(peak, runs[-1][2])
            else:
                runs.append([bounds[first], bounds[last], peak])

    def listed(self) -> list[dict[str, Any]]:
        rate, names = self.config.sampling_rate, self.config.id2label
        runs = sorted((*run, label) for label, own in self.runs.items() for run in own)
        return [
            {"start": round(first / rate, 3), "end": round(last / rate, 3), "label": names[label], "score": peak}
            for first, last, peak, label in runs
        ]
