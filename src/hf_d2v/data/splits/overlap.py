"""Finds validation or test data among the training data, by content and not by name."""

import logging
import math
from collections.abc import Iterable
from itertools import chain

import numpy as np

from ...errors import UserError
from ..corpus import Corpus
from ..indexing.checksums import text_checksum

logger = logging.getLogger(__name__)
# What an item is made of: a recording, image or text, one channel of it or all (-1), and a stretch in seconds.
CONTENT_KEY = np.dtype([("checksum", "<u8"), ("channel", "<i2"), ("start", "<f8"), ("end", "<f8")])
TOUCHING_SECONDS = 0.02  # neighbouring spans may overlap by this much, since their times are rounded
# Separate sets of real text share a few sentences by chance. More than this share of the held-out set is a mistake.
CHANCE_SHARE = 0.02


def content_keys(corpus: Corpus) -> np.ndarray:
    """A `CONTENT_KEY` for each item. The array can be kept with `numpy.save`, and holds nothing readable."""
    keys = np.empty(len(corpus), CONTENT_KEY)
    keys["checksum"] = [item.checksum for item in corpus.items]
    keys["channel"] = [-1 if item.channel is None else item.channel for item in corpus.items]
    keys["start"] = [item.start or 0 for item in corpus.items]
    keys["end"] = [math.inf if item.start is None else item.start + item.size for item in corpus.items]
    return keys


def find_overlap(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `keys`, the position of one of `others` that shares content with it, or -1."""
    order = np.argsort(others["checksum"], kind="stable")
    others = others[order]
    firsts = np.searchsorted(others["checksum"], keys["checksum"], "left")
    lasts = np.searchsorted(others["checksum"], keys["checksum"], "right")
    positions = np.full(len(keys), -1)
    for index in np.flatnonzero((firsts < lasts) & (keys["checksum"] != 0)):
        key, candidates = keys[index], others[firsts[index] : lasts[index]]
        shared_seconds = np.minimum(key["end"], candidates["end"]) - np.maximum(key["start"], candidates["start"])
        same_channel = (candidates["channel"] == key["channel"]) | (candidates["channel"] < 0) | (key["channel"] < 0)
        matches = same_channel & (shared_seconds > TOUCHING_SECONDS)
        if matches.any():
            positions[index] = order[firsts[index] + matches.argmax()]
    return positions


def refuse_overlap(train: Corpus, held_out: Corpus, drop: bool = False) -> Corpus:
    """Returns training data that shares nothing with `held_out`, or raises a `UserError`.

    Training items that are also held out are skipped if `drop` is set, or if they are a few texts that recur by chance.
    """
    train_keys, held_out_keys = content_keys(train), content_keys(held_out)
    positions = find_overlap(held_out_keys, train_keys)
    leaked = np.flatnonzero(positions >= 0)
    if not len(leaked):
        return train

    by_chance = train.recurs_by_chance and len(leaked) <= CHANCE_SHARE * len(held_out)
    if not (drop or by_chance):
        example, twin = held_out.items[leaked[0]], train.items[positions[leaked[0]]]
        raise UserError(
            f"{len(leaked)} of the {len(held_out)} held-out {held_out.noun}s of {held_out.source} overlap the training "
            f"data of {train.source}, such as {example.name} and {twin.name}. Give other validation data, or add "
            "--drop_overlap to leave them out of training"
        )
    rest = without_overlap(train, held_out_keys)
    if not rest.items:
        raise UserError(f"all of {train.source} is also in {held_out.source}; give other validation data")
    count = len(train) - len(rest)
    logger.warning("Not training on %d %s(s) of %s that are also held out.", count, train.noun, train.source)
    return rest


def without_overlap(corpus: Corpus, held_out_keys: np.ndarray) -> Corpus:
    """Skips the items that share content with those keys."""
    positions = iter(find_overlap(content_keys(corpus), held_out_keys).tolist())
    return corpus.without(lambda _: "it is also held out" if next(positions) >= 0 else None)


def refuse_shared_text(train: Iterable[list[str]], held_out: Iterable[list[str]], held_out_name: str) -> None:
    """The check for unlabelled text, given in batches of texts, which is packed into rows and so has no items.

    Texts weigh by their length, since headings and other short lines recur in any corpus.
    """
    lengths = {text_checksum(text): len(text) for text in chain.from_iterable(held_out)}
    total, shared, example = sum(lengths.values()), 0, ""
    for text in chain.from_iterable(train):
        length = lengths.pop(text_checksum(text), 0)
        shared += length
        if length > len(example):
            example = text
    if shared > CHANCE_SHARE * total:
        raise UserError(
            f"{shared / total:.0%} of the held-out text of {held_out_name} overlaps the training data, such as "
            f"{example[:40]!r}; give other validation data"
        )
