"""The benchmark is fair only if the baseline does the same work."""

import re
import runpy

import pytest
import torch
from helpers import ROOT, noise, small_config

import hf_d2v

STOCK_NAMES = {
    r"student.feature_extractor.conv_layers.(\d).conv": r"d2v.frontend.convs.\1",
    r"student.feature_extractor.conv_layers.(\d).layer_norm": r"d2v.frontend.conv_norms.\1",
    r"student.feature_projection.(layer_)?": "d2v.frontend.",
    r"student.masked_spec_embed": "d2v.mask_token",
    r"^student": "d2v",
    r"^teacher": "teacher.encoder",
    r"pos_conv_embed.layers.(\d).conv": r"positions.convs.\1",
    r"encoder.layer_norm": "encoder.norm",
    r"final_layer_norm": "output_norm",
    r"layer_norm": "attention_norm",
    r"attention.out_proj": "out",
    r"feed_forward.intermediate_dense": "fc1",
    r"feed_forward.output_dense": "fc2",
    r"alibi": "attention_bias",
    r"^decoder": "predictor.decoder.convs",
    r"^head": "predictor.projection.0",
}


OTHER_SIZES = {
    **{"conv_dim": [8, 20, 12], "conv_kernel": [12, 7, 3], "conv_stride": [6, 4, 5], "conv_pos_kernel_size": 8},
    **{"hidden_size": 36, "num_attention_heads": 12, "average_top_k_layers": 3, "decoder_size": 16},
}


@pytest.mark.parametrize("sizes", [{}, OTHER_SIZES])
@pytest.mark.parametrize("kind", ["v1", "v2"])
def test_the_stock_baseline_computes_our_loss(kind, sizes):
    config = small_config(kind, initializer_range=0.2, **sizes)
    ours, stock = (
        hf_d2v.D2VAudioForPreTraining(config),
        runpy.run_path(ROOT / "benchmarks/stock.py")["StockPretraining"](config),
    )
    tensors = ours.state_dict()
    for name, weight in stock.state_dict().items():
        for theirs, replacement in STOCK_NAMES.items():
            name = re.sub(theirs, replacement, name)
        if part := re.search(r"attention.([qkv])_proj", name):
            weight.copy_(tensors[name.replace(part[0], "qkv")].chunk(3)["qkv".index(part[1])])
        elif name != "d2v.mask_token" or kind == "v1":
            weight.copy_(tensors[name])

    batch = hf_d2v.D2VDataCollatorForPreTraining(config)([{"input_values": clip} for clip in noise(16_000, 16_000)])
    torch.testing.assert_close(stock(batch["input_values"], batch["bool_masked_pos"]), ours(**batch).loss)
