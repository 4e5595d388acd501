import math

import numpy as np
import pytest
import torch
from helpers import KINDS, SMALL, noise, read_log, small_config
from transformers import ASTFeatureExtractor

import hf_d2v
from hf_d2v.data.audio.synthetic import write_corpus
from hf_d2v.models import spectrogram
from hf_d2v.models.spectrogram import AUDIOSET_MEAN, AUDIOSET_STD, log_mel


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_the_filter_bank_is_kaldis():
    audio = 0.1 * noise(16_000)[0] + 0.05
    oracle = ASTFeatureExtractor(max_length=98, mean=AUDIOSET_MEAN, std=AUDIOSET_STD)
    expected = oracle(audio.numpy(), sampling_rate=16_000, return_tensors="pt").input_values
    ours, _ = log_mel(hf_d2v.recipe_config("sound-v2-base"), audio[None], torch.tensor([16_000]))
    torch.testing.assert_close(ours[:, :98], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("low", "high"), [(20, None), (2000, 14_000)])
def test_a_bird_at_12_khz_lands_in_its_bin(low, high):
    config = hf_d2v.recipe_config("sound-v2-base", sampling_rate=32_000, mel_min_frequency=low, mel_max_frequency=high)
    mel, _ = log_mel(
        config, torch.sin(2 * math.pi * 12_000 / 32_000 * torch.arange(32_000))[None], torch.tensor([32_000])
    )
    first, bird, last = np.log1p(np.array([low, 12_000, high or 16_000]) / 700)
    assert mel.shape == (1, 100, 128)
    assert mel[0, 50].argmax() == round((bird - first) / (last - first) * 129) - 1


def test_a_mel_range_beyond_the_sampling_rate_is_refused():
    with pytest.raises(hf_d2v.UserError, match="half the sampling_rate"):
        hf_d2v.recipe_config("sound-v2-base", mel_max_frequency=12_000)


def test_deepnorm_has_the_deepnet_papers_constants():
    """For an encoder of N layers, the residual weighs (2N)^(1/4) and the initial gain is (8N)^(-1/4)."""
    sizes = {"hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 24}
    block = hf_d2v.D2VAudioModel(small_config("v1", deepnorm=True, **sizes)).encoder.layers[5]
    alpha, beta = 2.6321, 0.26864
    assert block.residual_weight == pytest.approx(alpha, abs=1e-4)
    weights = [*block.qkv.weight.chunk(3), block.out.weight, block.fc1.weight, block.fc2.weight]
    gains = [weight.std().item() / math.sqrt(2 / sum(weight.shape)) for weight in weights]
    assert gains == pytest.approx([1, 1, beta, beta, beta, beta], rel=0.03)


@pytest.mark.slow
def test_24_deepnorm_layers_train_for_200_steps(tmp_path):
    mel = {name: value for name, value in KINDS["mel"].items() if "mel" in name or "conv" in name}
    run = {"max_steps": 200, "warmup_steps": 10, "batch_seconds": 2, "min_seconds": 0, "max_seconds": 1, "bf16": False}
    small = {name: value for name, value in SMALL.items() if not name.startswith("decoder")}
    fields = small | mel | {"num_hidden_layers": 24, "average_top_k_layers": 12, "collapse_check_after": 0}
    data = write_corpus(tmp_path / "data", range(2), clips_each=6)
    hf_d2v.pretrain("sound-v1-base", data, tmp_path / "run", learning_rate=2e-3, logging_steps=20, **run, **fields)
    log = read_log(tmp_path / "run")
    assert log[-1]["loss"] < log[1]["loss"] < log[0]["loss"] and max(line["grad_norm"] for line in log) < 100
    assert min(line["target_std"] for line in log) > 0.5


def test_a_tone_lands_in_its_mel_bin():
    config = small_config("mel", num_mel_bins=40)
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(8000) / 16_000)
    filters = spectrogram.mel_filters(small_config("mel", num_mel_bins=40), 512, "cpu")
    assert filters[:, 32].argmax() == 13  # 1,000 Hz is 1,000 mel, of 2,840 in 41 steps
    mel = spectrogram.log_mel(config, torch.cat([0 * tone, tone])[None], torch.tensor([16_000]))[0][0]
    assert mel.shape == (100, 40) and mel[75, 13] > 0 > mel[25, 13]
