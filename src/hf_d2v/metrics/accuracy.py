# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import classification, modules


class Accuracy(modules.Score):
    """The share of predictions that are right."""

    function = staticmethod(classification.accuracy)
