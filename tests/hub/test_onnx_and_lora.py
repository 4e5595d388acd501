import onnxruntime
import peft
import pytest
import torch
from helpers import examples, small_config, small_model

import hf_d2v
from hf_d2v.hub.loading import open_model

WAV2VEC2 = {"feat_extract_norm": "group", "conv_pos_norm": False, "conv_pos_kernel_size": 8}


@pytest.mark.parametrize(
    ("family", "head", "fields"),
    [
        ("speech-v1-base", "ctc", WAV2VEC2),
        ("speech-v1-base", "encoder", small_config("mel").to_dict()),
        ("sound-v2-tiny", "classifier", {"pooling": "linear_softmax", "window_seconds": 5.0}),
        ("tag-crnn", "classifier", {"pooling": "attention"}),
        ("vision-v1-base", "classifier", {}),
        ("text-v1-base", "classifier", {}),
    ],
)
def test_onnx_takes_any_batch_and_length(family, head, fields, tmp_path):
    model = small_model(family, head, **fields | {"num_hidden_layers": 1})
    model.save_pretrained(tmp_path / "ours")
    hf_d2v.export(tmp_path / "ours", tmp_path / "onnx", "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    for count in (1, 5):
        batch = hf_d2v.D2VDataCollatorForClassification(model.config)(examples(model.config, count))
        batch = {name: x.long() if x.dtype == torch.bool else x for name, x in batch.items() if name != "mask_seeds"}
        (output,) = session.run(None, {name: x.numpy() for name, x in batch.items()})
        torch.testing.assert_close(torch.from_numpy(output), model(**batch)[0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["speech-v1-base", "vision-v2-tiny", "text-v1-base"])
def test_lora_trains_saves_reloads_and_merges_with_its_head(family, tmp_path):
    base = small_model(family, "classifier")
    base.d2v.save_pretrained(tmp_path / "encoder")
    heads = [name for name, module in base.named_children() if name != "d2v" and list(module.parameters())]
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules=["qkv", "out"], modules_to_save=heads))
    rows = [row | {"label": i % 2} for i, row in enumerate(examples(base.config))]
    batch, optimizer = (
        hf_d2v.D2VDataCollatorForClassification(base.config)(rows),
        torch.optim.Adam(model.parameters(), 0.02),
    )
    before = model(**batch).loss
    for _ in range(10):
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    trained = model(**batch)
    assert trained.loss < before / 2

    model.save_pretrained(tmp_path / "adapter")
    reloaded = peft.PeftModel.from_pretrained(type(base).from_pretrained(tmp_path / "encoder"), tmp_path / "adapter")
    torch.testing.assert_close(reloaded(**batch).logits, trained.logits)
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    torch.testing.assert_close(
        open_model(tmp_path / "merged").load()(**batch).logits, trained.logits, atol=1e-4, rtol=1e-4
    )
