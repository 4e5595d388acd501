import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_d2v import D2VAudioConfig, recipe_config
from hf_d2v.models.masking import Selection, block_mask, draw_masks, pretraining_masker, span_mask


def test_the_papers_spans_cover_49_percent():
    mask = draw_masks(pretraining_masker(D2VAudioConfig()), [1000] * 200, 1000, range(200))
    assert mask.float().mean() == pytest.approx(0.49, abs=0.01)


def test_the_released_blocks_cover_half_and_mostly_in_runs():
    mask = draw_masks(pretraining_masker(recipe_config("speech-v2-base")), [1000] * 20, 1000, range(20))
    assert mask.shape == (160, 1000) and (mask.sum(1) == 500).all()
    assert len(mask.unique(dim=0)) == 160
    in_runs = torch.nn.functional.max_pool1d(mask.unfold(1, 5, 1).all(-1).float(), 5, 1, 2)
    assert in_runs.mean() == pytest.approx(0.43, abs=0.03)


@given(st.integers(0, 200), st.floats(0, 1), st.integers(1, 12), st.booleans())
def test_blocks_select_an_exact_count(size, prob, length, inverse):
    mask = block_mask(size, torch.Generator().manual_seed(size), prob, length, 3, 0.05, inverse)
    assert mask.shape == (3, size)
    assert ((~mask if inverse else mask).sum(1) == int(size * (1 - prob if inverse else prob))).all()


@given(st.integers(2, 200), st.floats(0, 1), st.integers(1, 12))
def test_spans_hide_something_and_never_everything(size, prob, length):
    counts = span_mask(size, torch.Generator().manual_seed(size), prob, length, views=3).sum(1)
    assert ((counts > 0) & (counts < size)).all()


@given(st.lists(st.lists(st.booleans(), min_size=6, max_size=6), min_size=1, max_size=4))
def test_scatter_undoes_gather(rows):
    mask = torch.tensor(rows)
    x, background, selection = torch.randn(len(rows), 6, 2), torch.randn(len(rows), 6, 2), Selection.of(mask)
    assert torch.equal(selection.scatter(selection.gather(x), background), torch.where(mask[..., None], x, background))
