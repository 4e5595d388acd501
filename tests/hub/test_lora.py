import peft
import pytest
import torch
from helpers import examples, small_model

import hf_d2v
from hf_d2v.hub.loading import open_model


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
