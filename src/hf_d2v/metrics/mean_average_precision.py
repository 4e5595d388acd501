# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import modules, ranking


class MeanAveragePrecision(modules.Ranking):
    """Average precision for each class, and its mean."""

    function = staticmethod(ranking.mean_average_precision)
