"""The geometry of a line chart, for the template to draw."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

LEFT, RIGHT, TOP, BOTTOM = 52, 340, 10, 160
MOST_POINTS = 400
Curve = Sequence[tuple[int, float]]


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span the range."""
    span = (high - low) or abs(high) or 1
    unit = 10 ** math.floor(math.log10(span / 4))
    unit *= next(factor for factor in (1, 2, 5, 10) if span / (factor * unit) <= 5)
    first = math.floor(low / unit + 1e-9)
    return [i * unit for i in range(first, max(first + 1, math.ceil(high / unit - 1e-9)) + 1)]


def chart(title: str, curves: Sequence[Curve]) -> dict[str, Any]:
    """Each curve is a run's, and at least one has points."""
    steps, values = zip(*(point for curve in curves for point in curve), strict=True)
    across, up = _ticks(0, max(steps)), _ticks(min(values), max(values))

    def place(step: float, value: float) -> tuple[float, float]:
        x, y = step / across[-1], (value - up[0]) / (up[-1] - up[0])
        return round(LEFT + x * (RIGHT - LEFT), 1), round(BOTTOM + y * (TOP - BOTTOM), 1)

    def thinned(curve: Curve) -> list[tuple[float, float]]:
        parts = np.array_split(np.array(curve), min(len(curve), MOST_POINTS)) if curve else []
        return [place(*part.mean(0).tolist()) for part in parts]

    return {
        "title": title,
        "lines": list(map(thinned, curves)),
        "steps": [(place(step, up[0])[0], f"{step:,.10g}") for step in across],
        "values": [(place(0, value)[1], f"{value:,.6g}") for value in up],
    }
