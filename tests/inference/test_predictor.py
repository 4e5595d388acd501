import numpy as np
import pytest
import torch
from helpers import each_kind, noise, small_config

import hf_d2v
from hf_d2v.inference import frames


@each_kind
def test_windows_give_each_frame_once_and_in_order(kind, monkeypatch):
    config = small_config(kind)
    hop = config.inputs_to_logits_ratio
    monkeypatch.setattr(frames, "pad_audio", lambda clips: [torch.tensor(clip[::hop]) for clip in clips])
    lengths = [16_000 * 95 + 7, 0, 399, 16_000 * 700, 400, 16_000 * 60 + 1, 5000]

    def first_sample_of_each_frame(batch):
        assert max(map(len, batch)) * hop <= 38 * 16_000 + hop
        return torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)

    outputs = frames.frame_outputs(first_sample_of_each_frame, config, map(np.arange, lengths))
    for length, output in zip(lengths, outputs, strict=True):
        assert torch.equal(output, torch.arange(config.num_frames(length)) * hop)


def test_an_encoder_gives_the_same_embedding_alone_and_in_company(pretrained):
    predictor, clips = hf_d2v.Predictor(pretrained), [clip.numpy() for clip in noise(9000, 10_000, 300)]
    for i, result in predictor.predict(clips):
        assert result["embedding"] == pytest.approx(predictor(clips[i])["embedding"], abs=1e-4)


def test_no_sound_gives_no_text(recogniser):
    assert hf_d2v.Predictor(recogniser)(np.zeros(0)) == {"text": ""}


def test_a_head_and_a_vocabulary_of_different_sizes_are_named(tmp_path):
    hf_d2v.D2VAudioForCTC(small_config(vocab_size=9)).save_pretrained(tmp_path)
    hf_d2v.build_processor(["ab"]).save_pretrained(tmp_path)
    with pytest.raises(hf_d2v.UserError, match="5 tokens but a head with 9"):
        hf_d2v.Predictor(tmp_path)
