import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hf_d2v import load_corpus
from hf_d2v.data.batching.plan import BUCKET_RATIO, BatchPlan
from hf_d2v.modalities import inputs_for
from hf_d2v.modalities.audio.examples import AudioExamples
from hf_d2v.recipes import load_recipe


@given(st.lists(st.floats(0.1, 20), min_size=1, max_size=60), st.floats(0.5, 100))
def test_an_epoch_has_every_clip_once_in_batches_of_the_stated_size(seconds, limit):
    plan = BatchPlan(seconds, limit, seed=1)
    batches = [plan.batch(plan.steps_per_epoch + step)[1] for step in range(plan.steps_per_epoch)]
    assert sorted(np.concatenate(batches)) == list(range(len(seconds)))
    assert all(0 < plan.sizes[batch].sum() <= BUCKET_RATIO * (limit + max(seconds)) for batch in batches)


def test_batches_waste_little_on_padding_and_differ_between_epochs():
    plan = BatchPlan(np.random.default_rng(0).uniform(1, 20, 3000), 200, seed=0)
    first, second = ([plan.batch(e * plan.steps_per_epoch + i)[1] for i in range(plan.steps_per_epoch)] for e in (0, 1))
    assert sum(len(batch) * plan.sizes[batch].max() for batch in first) < 1.08 * plan.sizes.sum()
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}


def test_a_crop_depends_on_seed_epoch_and_clip_and_not_on_the_cache(speech):
    recipe = load_recipe("speech-v2-tiny", max_seconds=0.5)
    parts = load_corpus(speech), inputs_for(recipe.config()), recipe.settings, print
    cached, streamed = AudioExamples(*parts), AudioExamples(*parts)
    streamed._hours = 1000  # too long to keep
    crop = cached.draw(3, epoch=1)["input_values"]
    assert len(crop) == 8000
    assert np.array_equal(crop, streamed.draw(3, epoch=1)["input_values"])
    assert not np.array_equal(crop, cached.draw(3, epoch=2)["input_values"])


def test_clips_decoded_side_by_side_are_the_same(speech, monkeypatch):
    recipe, draws = load_recipe("speech-v2-tiny", max_seconds=0.5), ([3, 0, 7, 3, 1], [0, 0, 1, 2, 0])
    parts = load_corpus(speech), inputs_for(recipe.config()), recipe.settings, print
    in_turn = AudioExamples(*parts, training=True).draw_many(*draws)
    monkeypatch.setattr("torch.get_num_threads", lambda: 4)
    np.testing.assert_equal(AudioExamples(*parts, training=True).draw_many(*draws), in_turn)


def test_held_out_speakers_are_not_trained_on(speech):
    train, held = load_corpus(speech).hold_out(0.2, seed=0)
    assert (len(train), len(held)) == (18, 6)
    assert not {clip.speaker for clip in train.items} & {clip.speaker for clip in held.items}
