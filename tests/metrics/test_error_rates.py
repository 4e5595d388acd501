import evaluate
import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_d2v

texts = st.lists(st.sampled_from(["a", "b", "ab", "Ab", "가", "ba"]), max_size=8).map(" ".join)
METRICS = {name: hf_d2v.metrics.load(name) for name in ("wer", "cer")}


@pytest.mark.parametrize(("name", "oracle"), [("wer", jiwer.process_words), ("cer", jiwer.process_characters)])
@given(pairs=st.lists(st.tuples(texts, texts), min_size=1, max_size=4))
def test_rates_and_counts_agree_with_jiwer(name, oracle, pairs):
    predictions, references = map(list, zip(*pairs, strict=True))
    expected = oracle(references, predictions)
    counts = METRICS[name].compute(predictions=predictions, references=references, return_counts=True)
    assert counts[name] == pytest.approx(getattr(expected, name))
    for edit in ("substitutions", "deletions", "insertions"):
        assert counts[edit] == getattr(expected, edit)


@pytest.mark.parametrize(("name", "rate"), [("wer", 2 / 3), ("cer", 3 / 8)])
def test_evaluate_loads_them_offline(name, rate):
    metric = evaluate.load(hf_d2v.metrics.path(name))
    assert metric.compute(predictions=["HELO", " A"], references=["HELLO", "A  B"]) == rate
    metric.add_batch(predictions=["HELO"], references=["HELLO"])
    assert metric.compute(predictions=["A"], references=["A B"]) == rate


def test_lists_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="1 predictions for 2 references"):
        METRICS["wer"].compute(predictions=["a"], references=["a", "b"])
