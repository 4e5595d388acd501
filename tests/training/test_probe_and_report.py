import base64
import io
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import read_log, shrunk, weights
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import hf_d2v
from hf_d2v.reporting import charts

HOSTILE = '<script>alert(1)</script><img src=x onerror="a">'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def assert_inert(self):
        assert not any(tag in ("script", "link", "a") or "onerror" in attributes for tag, attributes in self.tags)
        assert all(attributes["src"].startswith("data:") for _, attributes in self.tags if "src" in attributes)


@pytest.mark.slow
def test_the_probe_spells_and_changes_no_weight(pretrained, recipes, speech, tmp_path):
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path, probe_data=str(speech), eval_steps=4)
    probed = [line for line in read_log(tmp_path) if "probe_cer" in line]
    assert [line["step"] for line in probed] == [4, 8]
    assert all(0 < line["probe_cer"] < 0.9 and 3 < line["effective_rank"] <= 24 for line in probed)
    assert all(weight.equal(weights(pretrained)[name]) for name, weight in weights(tmp_path).items())


@pytest.mark.parametrize(
    ("family", "data", "score"),
    [
        ("vision-v2-tiny", "pictures", "accuracy"),
        ("text-v2-tiny", "reviews", "accuracy"),
        ("sound-v2-tiny", "beeps", "lwlrap"),
    ],
)
def test_each_modality_is_probed_and_shown_with_its_mask(family, data, score, request, tmp_path):
    data = str(request.getfixturevalue(data))
    size = {"batch_seconds": 4} if score == "lwlrap" else {"batch_size": 8}
    hf_d2v.pretrain(family, data, tmp_path, probe_data=data, max_steps=2, **shrunk(family) | size)
    assert read_log(tmp_path)[-1][f"probe_{score}"] > 0.75
    page, findings = Page(hf_d2v.report(tmp_path)[0]), json.loads((tmp_path / "findings.json").read_text())
    assert f"probe {score}" in page.text.lower() and "Teacher decay" in page.text
    if family.startswith("text"):
        assert "was" in page.text and ("mark", {}) in page.tags
    elif family.startswith("sound"):  # grey but for its mask
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(findings["png"]))), int)
        assert (pixels[..., 0] > pixels[..., 2]).mean() == pytest.approx(
            hf_d2v.recipe_config(family).mask_prob, abs=0.05
        )


def test_a_collapsed_run_is_flagged_and_a_healthy_one_passes(pretrained, recipes, speech, tmp_path):
    # With no lag and no normalisation, student and teacher agree on a constant.
    doomed = {"ema_decay": 0, "ema_end_decay": 0, "target_layer_norms": [], "learning_rate": 0.03, "max_steps": 40}
    hf_d2v.pretrain(recipes["pretrain"], speech, tmp_path / "doomed", **doomed, save_steps=99)
    path, (bad, good) = hf_d2v.report(tmp_path / "doomed", pretrained)
    assert (bad.level, good.level) == ("failed", "healthy") and "has collapsed" in bad.reasons[0]
    assert re.search(r"learning_rate0\.030\.001", Page(path).text)


def test_a_recogniser_that_cannot_spell_is_not_called_healthy(recipes, four_clips, tmp_path):
    hf_d2v.finetune(recipes["finetune"], four_clips, tmp_path, max_steps=1, learning_rate=0)
    ((level, reasons),) = hf_d2v.report(tmp_path)[1]
    assert level == "doubtful" and "most characters wrong" in reasons[0]


def test_names_transcripts_and_labels_stay_text(recipes, four_clips, tmp_path):
    data, name = shutil.copytree(four_clips, tmp_path / "data"), HOSTILE.replace("/", "") + ".wav"
    (data / "voice0_0.wav").rename(data / name)
    rows = [(name, "<script>", HOSTILE), *[("voice0_1.wav", "<a href=x>", "b")] * 4, (f"lost{name}", "a", "b")]
    lines = (json.dumps(dict(zip(("path", "text", "label"), row, strict=True))) for row in rows)
    (data / "list.jsonl").write_text("\n".join(lines))
    hf_d2v.finetune(recipes["finetune"], data / "list.jsonl", tmp_path / "<a>ctc", max_steps=1)
    hf_d2v.finetune("classify-audio-tiny", data / "list.jsonl", tmp_path / "classes", max_steps=1, num_hidden_layers=1)
    page = Page(hf_d2v.report(tmp_path / "<a>ctc", tmp_path / "classes")[0])
    page.assert_inert()
    assert all(
        text in page.text for text in (HOSTILE, name, f"lost{name}", "<a>ctc", "worst utterances", "Recall by class")
    )


def test_a_report_replaces_only_a_report(pretrained, tmp_path):
    for _ in range(2):
        assert hf_d2v.report(pretrained, output=tmp_path / "a.html")[0].exists()
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(hf_d2v.UserError, match="--output"):
        hf_d2v.report(pretrained, output=tmp_path / "mine.html")
    with pytest.raises(hf_d2v.UserError, match=r"no run\.json"):
        hf_d2v.report(tmp_path)


@given(st.lists(st.tuples(st.integers(0, 10**6), st.floats(-1e6, 1e6, width=32)), min_size=1))
def test_a_curve_stays_inside_its_frame(curve):
    (points,) = charts.chart("", [curve])["lines"]
    assert all(charts.LEFT <= x <= charts.RIGHT and charts.TOP <= y <= charts.BOTTOM for x, y in points)
