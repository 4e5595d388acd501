import onnxruntime
import pytest
import torch
from helpers import examples, small_config, small_model

import hf_d2v

WAV2VEC2 = {"feat_extract_norm": "group", "conv_pos_norm": False, "conv_pos_kernel_size": 8}


@pytest.mark.slow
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
