"""EAT's own checkpoints: fairseq's image model, with one channel and 768 x 8 positions."""

import pytest
import torch
import torch.nn.functional as F
from helpers import small_model
from transformers import AutoModel, AutoModelForAudioClassification, AutoModelForPreTraining

import hf_d2v
from hf_d2v.models.positions import sinusoids
from hf_d2v.models.spectrogram import log_mel

WIDTH, IMAGE = 24, "modality_encoders.IMAGE."
THEIR_NAMES = {
    "d2v.frontend.projection": f"{IMAGE}local_encoder.proj",
    "d2v.encoder.class_token": f"{IMAGE}extra_tokens",
    "d2v.encoder.norm": f"{IMAGE}context_encoder.norm",
    "d2v.encoder.layers": "blocks",
    ".qkv.": ".attn.qkv.",
    ".out.": ".attn.proj.",
    "attention_norm": "norm1",
    "output_norm": "norm2",
    ".fc": ".mlp.fc",
}
IMAGE_SETTINGS = {"in_chans": 1, "patch_size": 16, "target_length": 1024, "max_length": 768, "prenet_depth": 0}
DECODER = {"decoder_dim": WIDTH, "decoder_groups": 4, "decoder_kernel": 3, "decoder_layers": 1}
PRETRAINING = {
    "task": {"_name": "mae_image_pretraining", "audio_mae": True},
    "model": {
        **{"_name": "data2vec_multi", "supported_modality": "IMAGE", "embed_dim": WIDTH, "depth": 3, "num_heads": 3},
        **{"mlp_ratio": 2, "ema_encoder_only": False, "ema_decay": 0.9998},
        "modalities": {
            "image": IMAGE_SETTINGS | {"num_extra_tokens": 1, "ema_local_encoder": True, "decoder": DECODER}
        },
    },
}


@pytest.fixture
def encoder():
    return small_model("sound-v2-tiny", "pretraining", num_mel_bins=128, patch_size=16).d2v


def their_tensors(encoder):
    tensors = {f"{IMAGE}fixed_positional_encoder.positions": sinusoids(768, 8, WIDTH)[None].half()}
    for name, tensor in encoder.state_dict(prefix="d2v.").items():
        for ours, theirs in THEIR_NAMES.items():
            name = name.replace(ours, theirs)
        tensors[name] = tensor
    patches = f"{IMAGE}local_encoder.proj.weight"
    return tensors | {patches: tensors[patches].view(WIDTH, 1, 16, 16)}


def layer(name, *shape):
    return {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}


def converted(checkpoint, folder):
    torch.save(checkpoint, folder / "eat.pt")
    hf_d2v.convert(folder / "eat.pt", folder / "out")
    return folder / "out"


def test_a_pretraining_file_becomes_an_audio_model_with_its_teacher(encoder, tmp_path):
    student = their_tensors(encoder)
    teacher = {name: x if "positions" in name else 2 * x for name, x in student.items()}
    decoder = layer(f"{IMAGE}decoder.blocks.0.0", WIDTH, 6, 3, 3) | layer(f"{IMAGE}decoder.proj", WIDTH, WIDTH)
    folder = converted({"cfg": PRETRAINING, "model": student | decoder | {"_ema": teacher}}, tmp_path)

    audio = torch.randn(2, 8000)
    torch.testing.assert_close(AutoModel.from_pretrained(folder)(audio)[0], encoder(audio)[0])
    model = AutoModelForPreTraining.from_pretrained(folder)
    assert (model.config.do_normalize, model.config.ema_decay) == (False, 0.9998)
    assert torch.equal(model.teacher.frontend.projection.bias, 2 * encoder.frontend.projection.bias)
    assert model(audio).loss.isfinite()


@pytest.mark.parametrize(
    ("task", "mean", "deviation", "problem"),
    [({}, -4.268, 4.569, "multi"), ({"esc50_eval": True}, -6.627, 5.359, "single")],
)
def test_a_fine_tuned_file_keeps_its_head_and_its_tasks_scaling(encoder, task, mean, deviation, problem, tmp_path):
    norm, head = layer("fc_norm", WIDTH), layer("head", 5, WIDTH)
    tensors = {f"model.{name}": x for name, x in their_tensors(encoder).items()} | norm | head
    settings = {"_name": "mae_image_classification", "pretrained_model_args": PRETRAINING, "target_length": 512}
    folder = converted({"cfg": {"model": settings | task}, "model": tensors}, tmp_path)
    model = AutoModelForAudioClassification.from_pretrained(folder)
    assert (model.config.problem_type, model.config.window_seconds) == (f"{problem}_label_classification", 5.12)

    audio = torch.randn(2, 3 * 16 * 160)
    filter_bank = log_mel(encoder.config, audio, torch.tensor([audio.shape[1]] * 2))[0] * 2 * 4.569 - 4.268
    patch_weights = [tensors[f"model.{IMAGE}local_encoder.proj.{part}"] for part in ("weight", "bias")]
    patches = F.conv2d((filter_bank[:, None] - mean) / (2 * deviation), *patch_weights, stride=16)
    encoder.frontend.projection.register_forward_hook(
        lambda _, __, ours: patches.permute(0, 2, 3, 1).reshape(ours.shape)
    )
    pooled = F.layer_norm(encoder(audio, output_hidden_states=True).hidden_states[-1][:, 0], [WIDTH], *norm.values())
    torch.testing.assert_close(model(audio).logits, F.linear(pooled, *head.values()), atol=1e-3, rtol=1e-3)
