"""transformers' own models on their way in, and ours on their way out."""

import json
import logging
import string

import numpy as np
import pytest
import torch
import transformers as stock
from helpers import SHARED, needs_shared, noise, padded, small_model, weights

import hf_d2v
from hf_d2v.data.processors import train_tokenizer
from hf_d2v.hub.loading import open_model

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 40, "num_labels": 3}
AUDIO = SIZES | {"conv_dim": [8, 12, 12], "conv_kernel": [10, 3, 2], "conv_stride": [5, 2, 2]}
TEXT = SIZES | {"vocab_size": 60, "max_position_embeddings": 40}
VISION = SIZES | {"image_size": 24, "patch_size": 8}
XLS_R = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
BIASES = {"use_relative_position_bias": True, "use_shared_relative_position_bias": True, "use_mask_token": True}
MODELS = [
    ("Data2VecAudioModel", AUDIO),
    ("Data2VecAudioForCTC", AUDIO | {"mask_time_prob": 0.0, "conv_bias": True, "layer_norm_eps": 0.01}),
    ("Data2VecAudioForSequenceClassification", AUDIO | {"use_weighted_layer_sum": True}),
    ("Data2VecTextModel", TEXT),
    ("Data2VecTextForSequenceClassification", TEXT | {"type_vocab_size": 1, "pad_token_id": 0}),
    ("Data2VecVisionModel", VISION | {"use_mean_pooling": False, "layer_scale_init_value": 0.0}),
    ("Data2VecVisionModel", VISION | BIASES),
    ("Data2VecVisionForImageClassification", VISION | {"use_relative_position_bias": True}),
    ("Data2VecVisionForImageClassification", VISION | {"use_absolute_position_embeddings": True}),
    ("Wav2Vec2ForCTC", AUDIO | {"conv_bias": True}),
    ("Wav2Vec2Model", AUDIO | XLS_R),
    ("Wav2Vec2ForSequenceClassification", AUDIO | XLS_R | {"use_weighted_layer_sum": True}),
    ("HubertModel", AUDIO | {"feat_proj_layer_norm": False}),
    ("HubertForCTC", AUDIO | XLS_R),
    ("RobertaForSequenceClassification", TEXT),
    ("ViTForImageClassification", VISION | {"qkv_bias": False}),
    ("ViTModel", VISION),
]


def saved_stock(name, fields, folder):
    model_class = getattr(stock, name)
    model = model_class(model_class.config_class(**fields)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    model.save_pretrained(folder)
    return model


def inputs_of(model):
    if model.main_input_name == "input_values":
        return {"input_values": torch.randn(2, 2000)}
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(2, 3, model.config.image_size, model.config.image_size)}
    mask = (torch.arange(12) < torch.tensor([[12], [7]])).long()
    ids = torch.randint(3, 49, (2, 12)).masked_fill(mask == 0, model.config.pad_token_id)
    types = {"token_type_ids": torch.randint(2, (2, 12))} if model.config.type_vocab_size == 2 else {}
    return {"input_ids": ids, "attention_mask": mask} | types


@torch.no_grad()
def assert_same_outputs(first, second, inputs=None, atol=1e-4):
    inputs = inputs or inputs_of(first)
    torch.testing.assert_close(first(**inputs)[0], second(**inputs)[0], atol=atol, rtol=1e-4)


@pytest.mark.parametrize(("name", "fields"), MODELS)
def test_a_stock_model_goes_in_and_a_data2vec_one_comes_back(name, fields, tmp_path):
    original = saved_stock(name, fields, tmp_path / "stock")
    hf_d2v.convert(tmp_path / "stock", tmp_path / "ours")
    assert_same_outputs(original, open_model(tmp_path / "ours").load())
    if not name.startswith(("Wav2Vec2", "Hubert")):
        hf_d2v.export(tmp_path / "ours", tmp_path / "back", "transformers")
        kind = json.loads((tmp_path / "back/config.json").read_text())["architectures"][0]
        back, info = getattr(stock, kind).from_pretrained(tmp_path / "back", output_loading_info=True)
        assert_same_outputs(original, back)
    if name.startswith("Data2Vec"):
        assert kind == name and not any(info.values())
        if not fields.get("use_absolute_position_embeddings"):  # there, the class token has taken in its position
            torch.testing.assert_close(weights(tmp_path / "back"), weights(tmp_path / "stock"), atol=0, rtol=0)


def test_wav2vec2s_norm_over_time_ignores_padding_and_windows(tmp_path, monkeypatch):
    original = saved_stock("Wav2Vec2Model", AUDIO, tmp_path)
    monkeypatch.setattr("hf_d2v.acceleration.cpu_skipping.CACHE_ELEMENTS", 2000)
    clips = [clip + 0.5 for clip in noise(6000, 900, 2500)]
    output = open_model(tmp_path).load()(**padded(clips)).last_hidden_state
    for row, clip in zip(output, clips, strict=True):
        expected = original(clip[None]).last_hidden_state[0]
        torch.testing.assert_close(row[: len(expected)], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "fields", "reported"),
    [
        ("Data2VecTextForMaskedLM", TEXT, "Left out: lm_head"),
        ("Data2VecAudioForAudioFrameClassification", AUDIO, "Left out: classifier"),
        ("Wav2Vec2ForPreTraining", AUDIO | XLS_R, "Left out: project_hid, project_q, quantizer"),
        ("ViTForMaskedImageModeling", VISION | {"encoder_stride": 8}, "Left out: decoder"),
    ],
)
def test_a_head_that_we_lack_is_reported(name, fields, reported, tmp_path, caplog):
    caplog.set_level(logging.INFO, "hf_d2v")
    original = saved_stock(name, fields, tmp_path / "stock")
    hf_d2v.convert(tmp_path / "stock", tmp_path / "ours")
    assert_same_outputs(original.base_model, open_model(tmp_path / "ours").load())
    assert reported in caplog.text and "| Left out |" in (tmp_path / "ours/README.md").read_text()


def test_shards_pickles_and_the_licence(tmp_path):
    original = saved_stock("Data2VecAudioModel", AUDIO, tmp_path / "pickle")
    original.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    torch.save(
        {name: x.half() for name, x in weights(tmp_path / "pickle").items()}, tmp_path / "pickle/pytorch_model.bin"
    )
    (tmp_path / "pickle/model.safetensors").unlink()
    (tmp_path / "pickle/README.md").write_text(
        "---\nlicense: cc-by-nc-4.0\nbase_model: some/one\n---\n```bibtex\n@misc{one}\n```"
    )
    (tmp_path / "pickle/LICENSE").write_text("Not for sale.")
    assert_same_outputs(original, open_model(tmp_path / "shards").load())
    hf_d2v.convert(tmp_path / "pickle", tmp_path / "ours")
    assert_same_outputs(original, open_model(tmp_path / "ours").load(), atol=0.05)
    hf_d2v.export(tmp_path / "ours", tmp_path / "back", "transformers")
    for folder in ("ours", "back"):
        credit = open_model(tmp_path / folder).credit
        assert credit == {
            "license": "cc-by-nc-4.0",
            "base_model": "some/one",
            "license_text": "Not for sale.",
            "citations": ["@misc{one}"],
        }


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_what_cannot_be_read_runs_nothing_and_leaves_nothing(tmp_path):
    source = tmp_path / "stock"

    def refused(message):
        with pytest.raises(hf_d2v.UserError, match=message):
            hf_d2v.convert(source, tmp_path / "out")
        assert list(tmp_path.iterdir()) == [source]

    saved_stock("Wav2Vec2Model", AUDIO | {"add_adapter": True}, source)
    refused("add_adapter=True is not supported")
    saved_stock("BertModel", TEXT, source)
    refused("it is a bert model")
    saved_stock("HubertModel", AUDIO, source)
    (source / "model.safetensors").write_bytes((source / "model.safetensors").read_bytes()[:-100])
    refused("model.safetensors is damaged")
    (source / "model.safetensors").unlink()
    torch.save({"weight": Touch(tmp_path / "touched")}, source / "pytorch_model.bin")
    refused("open, which is not safe")
    (source / "config.json").write_text('{"model_type": "hub')
    refused("config.json is damaged")


@pytest.mark.parametrize(
    ("family", "head", "fields"),
    [
        ("speech-v1-base", "pretraining", {}),
        ("speech-v1-base", "classifier", {}),
        ("text-v2-tiny", "classifier", {}),
        ("vision-v1-base", "classifier", {"image_size": 32}),
        ("vision-v1-base", "pretraining", {"absolute_positions": "sinusoid"}),
    ],
)
def test_our_own_models_export(family, head, fields, tmp_path):
    model = small_model(family, head, **fields)
    model.save_pretrained(tmp_path / "ours")
    hf_d2v.export(tmp_path / "ours", tmp_path / "out", "transformers")
    exported = getattr(stock, stock.AutoConfig.from_pretrained(tmp_path / "out").architectures[0])
    assert_same_outputs(model.d2v if head == "pretraining" else model, exported.from_pretrained(tmp_path / "out"))


@pytest.mark.parametrize(
    ("family", "reason"), [("vision-v2-tiny", "norm_first is False"), ("sound-v2-tiny", "num_mel_bins")]
)
def test_what_stock_classes_cannot_compute_is_explained(family, reason, tmp_path):
    small_model(family, "encoder").save_pretrained(tmp_path / "ours")
    with pytest.raises(hf_d2v.UserError, match=reason):
        hf_d2v.export(tmp_path / "ours", tmp_path / "out", "transformers")


def test_pretraining_goes_on_from_a_stock_model_and_warms_up_its_head_first(speech, tmp_path):
    saved_stock("Wav2Vec2ForCTC", AUDIO | {"conv_stride": [8, 8, 5]}, tmp_path / "stock")
    options = {"max_steps": 4, "head_only_steps": 2, "save_steps": 2, "batch_seconds": 6, "warmup_steps": 0}
    hf_d2v.pretrain("speech-continue", speech, tmp_path / "run", tmp_path / "stock", min_seconds=0, **options)
    start, warm, last = (open_model(tmp_path / name).weights for name in ("stock", "run/checkpoint-2", "run"))
    name, head = "encoder.layers.0.fc1.weight", "predictor.projection.0.weight"
    assert torch.equal(warm[f"d2v.{name}"], start[f"d2v.{name}"]) and torch.equal(
        warm[f"teacher.{name}"], start[f"d2v.{name}"]
    )
    assert not torch.equal(last[f"d2v.{name}"], start[f"d2v.{name}"]) and not torch.equal(last[head], warm[head])


@pytest.mark.slow
@needs_shared
def test_wav2vec2_base_960h_gives_its_logits_and_its_errors(published):
    folder = published("facebook/wav2vec2-base-960h")
    predictor = hf_d2v.Predictor(folder)
    corpus = predictor.load_corpus(SHARED / "data/librispeech")
    scores = predictor.evaluate(corpus)
    assert [scores[name] for name in ("substitutions", "deletions", "insertions", "reference_length")] == [
        33,
        5,
        3,
        1249,
    ]
    formats = sorted((SHARED / "data/formats/audio").iterdir())
    heard = {path.name: result["text"] for path, (_, result) in zip(formats, predictor.predict(formats), strict=True)}
    assert heard == dict.fromkeys(heard, (SHARED / "data/formats/transcript.txt").read_text().strip())
    audio = predictor.inputs.pad([hf_d2v.load_audio(corpus.input(corpus.items[0]), seconds=4)])["input_values"]
    # In fp32, the stock logits are themselves 3e-3 from the exact ones.
    assert_same_outputs(stock.AutoModelForCTC.from_pretrained(folder), predictor.model, {"input_values": audio}, 1e-2)


@pytest.mark.slow
@needs_shared
def test_roberta_and_vit_give_their_outputs(published):
    folder = published("FacebookAI/roberta-base")
    saved = open_model(folder)
    inputs = saved.processor(["A cold, lucid indifference.", "Soul"], padding=True, return_tensors="pt")
    assert_same_outputs(stock.AutoModel.from_pretrained(folder), saved.load(), inputs)
    assert saved.credit["license"] == "mit"

    folder, photo = published("google/vit-base-patch16-224"), hf_d2v.load_image(SHARED / "data/formats/images/rgb.jpg")
    pixels = stock.ViTImageProcessorPil.from_pretrained(folder)(photo, return_tensors="pt")
    expected = stock.AutoModelForImageClassification.from_pretrained(folder)(**pixels).logits[0].softmax(0).topk(5)
    predictor = hf_d2v.Predictor(folder)
    labels = predictor(photo)["labels"]
    assert [entry["label"] for entry in labels] == [predictor.config.id2label[i] for i in expected.indices.tolist()]
    np.testing.assert_allclose([entry["score"] for entry in labels], expected.values.detach(), atol=1e-4)


def stock_recogniser(folder, symbols, **options):
    saved_stock("Wav2Vec2ForCTC", AUDIO | {"vocab_size": len(symbols), "conv_stride": [8, 8, 5]}, folder)
    (folder / "vocab.json").write_text(json.dumps({symbol: i for i, symbol in enumerate(symbols)}))
    stock.Wav2Vec2CTCTokenizer(folder / "vocab.json", bos_token=None, eos_token=None, **options).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("symbols", "options", "text"),
    [
        (["A", "B", " ", "<unk>", "<pad>"], {"word_delimiter_token": " "}, "A B"),
        (["A", "B", "|", "<unk>", "[PAD]"], {"pad_token": "[PAD]", "do_lower_case": True}, "a b"),
    ],
)
def test_a_stock_ctc_tokenizer_keeps_its_blank_delimiter_and_case(symbols, options, text, tmp_path):
    hf_d2v.convert(stock_recogniser(tmp_path / "stock", symbols, **options), tmp_path / "ours")
    predictor = hf_d2v.Predictor(tmp_path / "ours")
    assert predictor.config.pad_token_id == 4 and predictor.alphabet.decode([0, 0, 4, 2, 1, 4]) == text


def test_text_case_keeps_a_head_and_checkpoints_keep_the_licence(four_clips, tmp_path):
    start = stock_recogniser(tmp_path / "stock", ["<pad>", "<unk>", "|", *string.ascii_uppercase])
    (start / "README.md").write_text("---\nlicense: cc-by-nc-4.0\nbase_model: /home/ann/secret\n---\n")
    hf_d2v.finetune("ctc-1h", four_clips, tmp_path / "run", start, max_steps=1, learning_rate=0, text_case="upper")
    assert torch.equal(weights(tmp_path / "run")["lm_head.weight"], weights(start)["lm_head.weight"])
    assert hf_d2v.Predictor(tmp_path / "run").alphabet.encode("a") == [3]
    assert [open_model(tmp_path / name).credit for name in ("run", "run/checkpoint-1")] == [
        {"license": "cc-by-nc-4.0"}
    ] * 2


def test_a_named_tokenizer_brings_its_mask_token(tmp_path):
    tokenizer = train_tokenizer([["some text"]], 270)
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    saved_stock("RobertaModel", TEXT | {"vocab_size": len(tokenizer)}, tmp_path / "stock")
    hf_d2v.convert(tmp_path / "stock", tmp_path / "ours", tmp_path / "tokenizer")
    assert open_model(tmp_path / "ours").config.mask_id == 4


def test_a_subclass_keeps_its_head_or_is_refused(tmp_path):
    model = type("Mine", (hf_d2v.D2VAudioForCTC,), {"__module__": __name__})(
        small_model("speech-v1-base", "ctc").config
    )
    model.save_pretrained(tmp_path / "mine")
    hf_d2v.convert(tmp_path / "mine", tmp_path / "ours")
    assert torch.equal(weights(tmp_path / "ours")["lm_head.weight"], model.lm_head.weight)
    model.extra = torch.nn.Linear(2, 2)
    model.save_pretrained(tmp_path / "mine")
    with pytest.raises(hf_d2v.UserError, match="no class of hf-d2v has: extra"):
        hf_d2v.convert(tmp_path / "mine", tmp_path / "again")


def test_an_export_that_differs_is_not_written(tmp_path, monkeypatch):
    small_model("speech-v1-base", "ctc").save_pretrained(tmp_path / "ours")
    monkeypatch.setattr("hf_d2v.hub.exporting.write_onnx", lambda model, _: lambda batch: model(**batch).logits + 0.1)
    with pytest.raises(hf_d2v.UserError, match="differs"):
        hf_d2v.export(tmp_path / "ours", tmp_path / "out", "onnx")
    assert not (tmp_path / "out").exists()
