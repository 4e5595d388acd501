# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import classification, modules


class MatthewsCorrelation(modules.Score):
    """The correlation between predicted and true classes."""

    function = staticmethod(classification.matthews_correlation)
