# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import classification, modules


class F1(modules.Score):
    """The harmonic mean of precision and recall."""

    function = staticmethod(classification.f1)
