# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import modules, ranking


class Lrap(modules.Ranking):
    """Label-ranking average precision: over rows, over labels (lwlrap), and for each class."""

    function = staticmethod(ranking.lrap)
