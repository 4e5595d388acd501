# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import edits, modules


class Wer(modules.ErrorRate):
    """Word error rate: substitutions, deletions and insertions for each of the references' words."""

    units = staticmethod(edits.words)
