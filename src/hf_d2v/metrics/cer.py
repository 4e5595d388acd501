# `evaluate.load` copies this file elsewhere and takes the first metric class it finds, so import modules, absolutely.
from hf_d2v.metrics import edits, modules


class Cer(modules.ErrorRate):
    """Character error rate: substitutions, deletions and insertions for each of the references' characters."""

    units = staticmethod(edits.characters)
