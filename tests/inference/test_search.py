"""Loss, searches and alignment against the enumeration of every path."""

import math
from collections import defaultdict
from itertools import groupby, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hf_d2v
from hf_d2v.inference.prefix_search import prefix_search
from hf_d2v.inference.viterbi import best_path
from hf_d2v.models.ctc import summed_ctc_loss
from hf_d2v.models.joint_search import CTCPrefixes

lattices = arrays(float, st.tuples(st.integers(1, 5), st.just(3)), elements=st.floats(-3, 3)).map(
    lambda logits: torch.tensor(logits).log_softmax(1).numpy()
)
blanks = st.sampled_from([0, 2])


def enumerate_paths(log_probs, blank):
    """The probability of every path, by the labels that it spells."""
    paths = defaultdict(list)
    for path in product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in groupby(path) if label != blank)
        paths[labels].append(math.exp(sum(log_probs[range(len(path)), path])))
    return paths


@given(lattices, blanks)
def test_the_loss_is_the_sum_over_all_paths(log_probs, blank):
    config = SimpleNamespace(vocab_size=3, pad_token_id=blank)
    for labels, paths in enumerate_paths(log_probs, blank).items():
        loss = summed_ctc_loss(
            config, torch.tensor(log_probs)[None], torch.tensor([len(log_probs)]), torch.tensor([[*labels, -100]])
        )
        assert loss.item() == pytest.approx(-math.log(sum(paths)), abs=1e-4)


@given(lattices, blanks)
def test_a_full_beam_finds_every_text_with_its_probability(log_probs, blank):
    found = prefix_search(log_probs, blank, width=1000, floor=-math.inf)
    expected = {labels: math.log(sum(paths)) for labels, paths in enumerate_paths(log_probs, blank).items()}
    assert {tuple(labels): score for labels, score in found} == pytest.approx(expected)
    assert found[0][1] == pytest.approx(max(expected.values()))


def test_beam_search_is_right_where_greedy_decoding_is_wrong():
    log_probs = np.log([[0.6, 0.4], [0.6, 0.4]])  # the likeliest path is silent, but three others spell the label
    assert not log_probs.argmax(1).any()
    assert prefix_search(log_probs, 0, width=2)[0] == ([1], pytest.approx(math.log(0.64)))


@given(lattices, blanks)
def test_alignment_finds_the_likeliest_path(log_probs, blank):
    for labels, paths in enumerate_paths(log_probs, blank).items():
        path = [blank if place < 0 else labels[place] for place in best_path(log_probs, labels, blank)]
        assert tuple(label for label, _ in groupby(path) if label != blank) == labels
        assert math.exp(log_probs[range(len(path)), path].sum()) == pytest.approx(max(paths))


def test_a_transcript_that_cannot_fit_is_refused():
    with pytest.raises(hf_d2v.UserError, match="2 characters do not fit into 2 frames"):
        best_path(np.zeros((2, 3)), [1, 1], 0)


@given(lattices, st.lists(st.integers(1, 2), max_size=3))
def test_the_joint_searchs_prefix_scores(log_probs, prefix):
    totals = {labels: sum(paths) for labels, paths in enumerate_paths(log_probs, 0).items()}
    scorer, last, every = CTCPrefixes(torch.tensor(log_probs), 0), torch.tensor([0]), torch.tensor([[0, 1, 2]])
    for label in prefix:
        scorer.score(last, every)
        scorer.extend(torch.tensor([0]), last := torch.tensor([label]), last)
    going_on = [sum(p for labels, p in totals.items() if labels[: len(prefix) + 1] == (*prefix, c)) for c in (1, 2)]
    assert scorer.score(last, every)[0].exp().tolist() == pytest.approx([totals.get(tuple(prefix), 0), *going_on])
