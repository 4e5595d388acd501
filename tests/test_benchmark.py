"""The benchmark is fair only if the baseline does the same work."""

import re
import runpy
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, examples, small_config, small_model

import hf_d2v
from hf_d2v.converters.architectures import roberta
from hf_d2v.converters.registry import exporter_for
from hf_d2v.converters.tensor_names import translate

OWN_NAMES = {
    **{"encoder.alibi": "d2v.encoder.attention_bias", "patches": "d2v.frontend.projection"},
    **{"class_token": "d2v.encoder.class_token", "norm": "d2v.encoder.norm"},
    **{"decoder": "predictor.decoder.convs", "head": "predictor.projection"},
}
OTHER_SIZES = {
    **{"conv_dim": [8, 20, 12], "conv_kernel": [12, 7, 3], "conv_stride": [6, 4, 5], "conv_pos_kernel_size": 8},
    **{"hidden_size": 36, "num_attention_heads": 12, "average_top_k_layers": 3, "decoder_size": 16},
}


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        *(
            ("speech-v1-base", small_config(kind, **sizes).to_dict())
            for kind in ("v1", "v2")
            for sizes in ({}, OTHER_SIZES)
        ),
        *((family, {}) for family in ("vision-v1-base", "vision-v2-tiny", "text-v1-base", "text-v2-tiny")),
    ],
)
def test_the_stock_baseline_computes_our_loss(family, fields):
    ours = small_model(family, "pretraining", **fields)
    ours.teacher.copy_from(ours.d2v)
    config, tensors = ours.config, ours.state_dict()
    stock = runpy.run_path(ROOT / "benchmarks/stock.py")["stock_pretraining"](config)
    table = OWN_NAMES | (roberta.TENSORS if family == "vision-v2-tiny" else exporter_for(config).base_table)
    for name, weight in stock.state_dict().items():
        name = translate(re.sub(r"^(student|teacher)\.", "", name), table)
        if part := re.search(r"\.([qkv])\.", name):
            weight.copy_(tensors[name.replace(part[0], ".qkv.")].chunk(3)["qkv".index(part[1])])
        elif name.endswith(("mask_token", "types.weight")) and name not in tensors:
            weight.zero_()
        else:
            weight.copy_(tensors[name].view_as(weight))

    (example,) = examples(config, 1)
    batch = hf_d2v.D2VDataCollatorForPreTraining(config)([example, example | {"seed": 1}])
    torch.testing.assert_close(stock(batch), ours(**batch).loss)


@pytest.mark.slow
def test_the_gpu_benchmark_runs_at_toy_size():
    command = [
        sys.executable,
        ROOT / "benchmarks/gpu.py",
        "--check",
        "speech-v2-tiny|ctc-tiny",
        "--time",
        "ctc|vision-v2",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("| passed |") == 2 and result.stdout.count("| stock |") == 2
