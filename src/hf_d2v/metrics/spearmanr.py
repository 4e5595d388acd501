# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import classification, modules


class Spearmanr(modules.Correlation):
    """Spearman's rank correlation."""

    function = staticmethod(classification.spearmanr)
