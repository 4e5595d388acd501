from itertools import combinations_with_replacement, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hf_d2v.data.batching.padded_cost import cut_evenly, cut_to_fit

each_step = st.lists(st.floats(0.1, 40), max_size=9).map(np.array)


def dearest(lengths, parts):
    return max(len(part) * lengths[part.start : part.stop].max(initial=0) for part in parts)


@given(each_step, st.integers(1, 4))
def test_no_other_cut_has_a_cheaper_dearest_micro_batch(lengths, count):
    parts = cut_evenly(lengths, count)
    assert len(parts) == count and [place for part in parts for place in part] == list(range(len(lengths)))
    cuts = combinations_with_replacement(range(len(lengths) + 1), count - 1)
    best = min(dearest(lengths, [range(*ends) for ends in pairwise([0, *cut, len(lengths)])]) for cut in cuts)
    assert dearest(lengths, parts) <= 1.003 * best


def test_one_long_clip_does_not_pad_the_short_ones():
    lengths = np.array([5.0] * 300 + [35.0])
    count = len(cut_to_fit(lengths, 600)) - 1
    assert count == 4 and dearest(lengths, cut_evenly(lengths, count)) <= 500
