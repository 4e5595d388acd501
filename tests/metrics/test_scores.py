import math

import evaluate
import numpy as np
import pytest
import scipy.stats
import sklearn.metrics as oracle
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hf_d2v
from hf_d2v.metrics import classification, ranking

pytestmark = pytest.mark.filterwarnings("ignore")
# Few different scores, so that most cases have ties.
tables = st.tuples(st.integers(1, 8), st.integers(2, 7)).flatmap(
    lambda shape: st.tuples(arrays(float, shape, elements=st.sampled_from([-1, 0, 0.25, 0.5, 3])), arrays(bool, shape))
)
pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=20).map(lambda x: np.array(x).T)


def test_worked_values():
    lrap = evaluate.load(hf_d2v.metrics.path("lrap"))
    assert lrap.compute(predictions=[[0.9, 0.2, 0.3]], references=[[1, 0, 0]])["lrap"] == 1
    assert lrap.compute(predictions=[[0.6, 0.8, 0.1]], references=[[1, 0, 0]])["lrap"] == 0.5
    result = lrap.compute(predictions=[[0.8, 0.2, 0.9], [0.1, 0.2, 0.8]], references=[[1, 0, 1], [1, 1, 0]])
    assert result["per_class"] == pytest.approx([5 / 6, 1 / 2, 1]) and result["lwlrap"] == pytest.approx(19 / 24)


@given(tables)
def test_lrap_agrees_with_scikit_learn(table):
    scores, truth = table
    result, score = ranking.lrap(scores, truth), oracle.label_ranking_average_precision_score
    assert result["lrap"] == pytest.approx(score(truth, scores))
    if truth.any():
        assert result["lwlrap"] == pytest.approx(score(truth, scores, sample_weight=truth.sum(1)))
        assert np.nan_to_num(result["per_class"]) @ truth.sum(0) / truth.sum() == pytest.approx(result["lwlrap"])
    assert list(map(math.isnan, result["per_class"])) == list(~truth.any(0))


@given(tables)
def test_average_precision_agrees_with_scikit_learn(table):
    scores, truth = table
    expected = [
        oracle.average_precision_score(t, s) if t.any() else np.nan for s, t in zip(scores.T, truth.T, strict=True)
    ]
    result = ranking.mean_average_precision(scores, truth)
    assert [result["map"], *result["per_class"]] == pytest.approx([np.nanmean(expected), *expected], nan_ok=True)


@given(pairs)
def test_glue_metrics_agree_with_scikit_learn_and_scipy(pair):
    given, true = pair
    assert classification.accuracy(given, true) == oracle.accuracy_score(true, given)
    assert classification.matthews_correlation(given, true) == pytest.approx(oracle.matthews_corrcoef(true, given))
    assert classification.f1(given % 2, true % 2) == pytest.approx(oracle.f1_score(true % 2, given % 2))
    for average in ("macro", "micro", "weighted"):
        assert classification.f1(given, true, average) == pytest.approx(oracle.f1_score(true, given, average=average))
    for name in ("pearsonr", "spearmanr"):
        expected = getattr(scipy.stats, name)(given, true)[0]
        assert getattr(classification, name)(given, true) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("name", hf_d2v.metrics.NAMES[2:])
def test_every_module_loads_offline_and_takes_batches(name):
    rows = name in ("lrap", "mean_average_precision")
    predictions, references = (
        ([[0.1, 0.9], [0.3, 0.2], [0.5, 0.4]], [[0, 1], [0, 1], [1, 0]]) if rows else ([0, 1, 1], [0, 1, 0])
    )
    expected = hf_d2v.metrics.load(name).compute(predictions=predictions, references=references)
    metric = evaluate.load(hf_d2v.metrics.path(name))
    metric.add_batch(predictions=predictions[:2], references=references[:2])
    metric.add(prediction=predictions[2], reference=references[2])
    assert metric.compute() == expected and ("map" if "mean" in name else name) in expected


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [([[1, 2]], [[1, 0, 0]], "rows, classes"), ([[1, 2]], [[2, 0]], "0 or 1"), ([[np.nan, 2]], [[1, 0]], "NaN")],
)
def test_wrong_input_is_explained(predictions, references, message):
    with pytest.raises(hf_d2v.UserError, match=message):
        ranking.lrap(predictions, references)
