import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_d2v import D2VAudioConfig, recipe_config
from hf_d2v.models.masking import block_mask, draw_masks, pretraining_masker, seeded_span_masks, span_mask
from hf_d2v.models.padding import Selection
from hf_d2v.models.text_frontend import corrupt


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


def drawn(recipe, size, rows, **overrides):
    return draw_masks(pretraining_masker(recipe_config(recipe, **overrides)), [size] * rows, size, range(rows))


def in_squares(mask, side):
    """The share of the true patches of 14 x 14 grids that lie in a whole square."""
    grids = mask.view(-1, 1, 14, 14).float()
    whole = -torch.nn.functional.max_pool2d(-grids, side, 1)
    return (torch.nn.functional.conv_transpose2d(whole, torch.ones(1, 1, side, side)) > 0).sum() / grids.sum()


def test_beit_rectangles_cover_up_to_120_patches():
    mask = drawn("vision-v1-base", 196, 2000)
    counts = mask.sum(1).float()
    assert counts.max() == 120 and counts.mean() == pytest.approx(119.6, abs=0.15)
    assert in_squares(mask, 2) > 0.98


@pytest.mark.parametrize(("recipe", "visible"), [("vision-v2-base", 39), ("vision-v2-large", 49)])
def test_inverse_blocks_leave_squares_visible(recipe, visible):
    mask = drawn(recipe, 196, 50)
    assert mask.shape == (800, 196) and ((~mask).sum(1) == visible).all()
    assert in_squares(~mask, 2) > 0.7 > 0.2 > in_squares(~drawn(recipe, 196, 50, mask_length=1), 2)


def test_a_block_never_wraps_round_the_grid():
    for seed in range(50):  # one block of 3 x 3, trimmed to 4 patches
        mask = block_mask(196, torch.Generator().manual_seed(seed), 4.5 / 196, 3, 1, 0.03, False, columns=14)
        places = mask.view(14, 14).nonzero()
        assert len(places) == 4 and (places.amax(0) - places.amin(0) <= 2).all()


def test_text_spans_cover_31_percent_and_may_start_anywhere():
    mask = drawn("text-v1-base-spans", 512, 400)
    assert mask.float().mean() == pytest.approx(0.31, abs=0.005)
    assert mask[:, 0].float().mean() == pytest.approx(0.35 / 4, abs=0.04) and mask[:, -1].float().mean() > 0.25


def test_each_text_view_keeps_a_uniform_choice():
    mask = drawn("text-v2-base", 512, 200)
    assert ((~mask).sum(1) == 266).all() and (mask.float().mean(0) - 0.48).abs().max() < 0.06


def test_bert_corruption_is_15_percent_in_80_10_10():
    config, mask = recipe_config("text-v1-base"), drawn("text-v1-base", 512, 400)
    ids = torch.randint(4, 50_000, (400, 512))
    shown = corrupt(config, ids, mask, range(400))
    assert mask.float().mean() == pytest.approx(0.15, abs=0.001) and torch.equal(shown[~mask], ids[~mask])
    assert (shown[mask] == 50_264).float().mean() == pytest.approx(0.8, abs=0.01)
    assert (shown[mask] == ids[mask]).float().mean() == pytest.approx(0.1, abs=0.01)
    assert (corrupt(config, ids, mask, None)[mask] == 50_264).all()


@given(st.lists(st.integers(0, 90), min_size=1, max_size=5), st.floats(0, 1), st.integers(1, 12))
def test_a_rows_seeded_spans_depend_on_its_own_size_and_seed_alone(sizes, prob, length):
    sizes, seeds = torch.tensor(sizes), torch.arange(len(sizes))
    together = seeded_span_masks(sizes, 100, seeds, prob, length, at_least=1)
    for mask, size, seed in zip(together, sizes, seeds, strict=True):
        (alone,) = seeded_span_masks(size[None], int(size), seed[None], prob, length, at_least=1)
        assert torch.equal(mask[:size], alone) and not mask[size:].any() and alone.any() == (size > 0)


def test_seeded_spans_cover_49_percent_evenly():
    masks = seeded_span_masks(torch.full([2000], 500), 500, torch.arange(2000), 0.65, 10, at_least=1).float()
    assert masks.mean() == pytest.approx(0.49, abs=0.01) and len(masks.unique(dim=0)) == 2000
    assert (masks.mean(0)[10:-10] - masks.mean()).abs().max() < 0.05
