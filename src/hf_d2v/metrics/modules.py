"""What the metrics share as `evaluate` modules."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate

from .edits import Units, edit_counts, error_rate


class DirectMetric(evaluate.Metric):
    def compute(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> Any:
        """Scores the arguments, with any batches added earlier."""
        # `evaluate` writes its input to Arrow and reads it back, which only added batches or other processes need.
        if self.num_process == 1 and self.writer is None and predictions is not None and references is not None:
            return self._compute(predictions=predictions, references=references, **kwargs)
        return super().compute(predictions=predictions, references=references, **kwargs)


class ErrorRate(DirectMetric):
    units: Units

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description="Returns the rate as a float; with return_counts=True, a dict with the edits too.",
            features=datasets.Features(predictions=datasets.Value("string"), references=datasets.Value("string")),
        )

    def _compute(self, predictions: Sequence[str], references: Sequence[str], return_counts: bool = False) -> Any:
        rate = error_rate(predictions, references, self.units)
        return {self.name: rate, **edit_counts(predictions, references, self.units)} if return_counts else rate


class Score(DirectMetric):
    """A function of two lists of numbers, or of two tables. Returns a dict, as `evaluate`'s own modules do."""

    function: Any
    feature: Any = datasets.Value("int64")

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=self.function.__doc__ or "",
            features=datasets.Features(predictions=self.feature, references=self.feature),
        )

    def _compute(self, predictions: Any, references: Any, **options: Any) -> dict[str, Any]:
        # Added batches come back as columns, which NumPy would read one cell at a time.
        result = self.function(predictions[:], references[:], **options)
        return result if isinstance(result, dict) else {self.function.__name__: result}


class Correlation(Score):
    feature = datasets.Value("float64")


class Ranking(Score):
    feature = datasets.List(datasets.Value("float64"))
