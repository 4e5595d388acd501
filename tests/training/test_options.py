"""Options that a run refuses, recipe files, and the phases and rates that follow the run."""

import json

import datasets
import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import read_log, shrunk, weights

import hf_d2v
from hf_d2v import UserError
from hf_d2v.recipes import load_recipe, names
from hf_d2v_cli.main import main

NARROW = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32, "bf16": False}


def identity(folder):
    return json.loads((folder / "run.json").read_text())["identity"]


def encoder_moved(before, after):
    before, after = weights(before), weights(after)
    return any(not torch.equal(before[name], after[name]) for name in after if name.startswith("d2v."))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("finetune ctc-tiny --mask_prob 0.5", "did you mean --mask_time_prob"),
        ("finetune ctc-tiny --mask_prob 0", "did you mean --mask_time_prob"),
        ("finetune ctc-tiny --ema_decay 0.9", "it is for `hf-d2v pretrain`"),
        ("finetune las --decoder_size 64", "did you mean --speller_size"),
        ("finetune ctc-tiny --gain_db 6", "standardises each clip"),
        ("finetune ctc-tiny --batch_size 8", "did you mean batch_seconds"),
        ("finetune ctc-tiny --head_only_steps 2", "without --model"),
        ("finetune ctc-tiny --hub_model_id mine", "without --push_to_hub"),
        ("finetune ctc-tiny --max_steps 5 --num_train_epochs 2", "not both"),
        ("finetune ctc-tiny --max_steps 5 --warmup_steps 50", "never reach its peak"),
        ("pretrain speech-v2-tiny --mask_time_prob 0.5", "did you mean --mask_prob"),
        ("finetune ctc-tiny --dataset_config tr", "it is for a Hub dataset"),
        ("pretrain speech-v2-tiny --fsdp", "on one process"),
    ],
)
def test_a_refusal_names_the_option_that_was_meant(command, message, four_clips, tmp_path, capsys):
    with pytest.raises(SystemExit) as stop:
        main([*command.split(), "--data", str(four_clips), "--output_dir", str(tmp_path / "run")])
    assert stop.value.code == 2 and message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("option", "message"), [("label_smoothing_factor", "on tags"), ("num_labels", "3 outputs")])
def test_an_option_that_the_labels_leave_unread_is_refused(option, message, beeps, tmp_path):
    with pytest.raises(UserError, match=message):
        hf_d2v.finetune("tag-tiny", beeps, tmp_path, **{option: 5 if option == "num_labels" else 0.1})


@pytest.mark.parametrize("option", ["label_column", "data_dir"])
def test_an_option_for_tables_is_refused_for_a_folder(option, pictures, tmp_path):
    with pytest.raises(UserError, match=f"--{option} has no effect"):
        hf_d2v.finetune("classify-image-tiny", pictures, tmp_path, **{option: "kind"})


@pytest.mark.parametrize("printed", [False, True])
def test_only_the_lines_that_a_file_changes_are_refused(printed, four_clips, tmp_path):
    """DeepSpeech2 inherits dropouts that only a Transformer has."""
    recipe = tmp_path / "mine.yaml"
    text = load_recipe("ctc-deepspeech2").to_yaml() if printed else "extends: ctc-deepspeech2\n"
    recipe.write_text(text + "num_views: 4")
    with pytest.raises(UserError, match=r"num_views in .*mine\.yaml has no effect"):
        hf_d2v.finetune(recipe, four_clips, tmp_path / "run")
    recipe.write_text(text)
    hf_d2v.finetune(recipe, four_clips, tmp_path / "run", max_steps=1, hidden_size=8)
    assert read_log(tmp_path / "run")[-1]["step"] == 1


def test_an_edit_of_a_printed_recipe_counts_or_is_refused(tmp_path):
    printed, path = load_recipe("ctc-tiny").to_yaml(), tmp_path / "mine.yaml"
    in_epochs = printed.replace("num_train_epochs: null", "num_train_epochs: 3")
    for text, message in [(in_epochs, "set one of them to null"), (f"seed: 1\n{printed}", "gives seed 2 times")]:
        path.write_text(text)
        with pytest.raises(UserError, match=message):
            load_recipe(path)
    path.write_text(in_epochs.replace("max_steps: 10000", "max_steps: null").replace("language: null", "language: no"))
    settings = load_recipe(path).settings
    assert (settings.in_steps(10).max_steps, settings.language) == (30, "no")


def test_the_phases_of_every_recipe_are_shares_that_give_the_published_steps():
    settings = {name: load_recipe(name).settings for name in names()}
    assert all(max(x.warmup_steps, x.hold_steps, x.head_only_steps) < 1 for x in settings.values())
    head_only = [settings[name].count(settings[name].head_only_steps) for name in ("ctc-10m", "ctc-1h", "ctc-10h")]
    assert head_only == [10_000] * 3
    warmup = {"speech-v2-base": 8000, "speech-v2-large": 10_000, "sound-v1-base": 10_000, "sound-v2-base": 53_333}
    warmup |= {f"text-v2-{size}": 4000 for size in ("base", "large")}
    warmup |= {f"vision-v2-{size}": 50_040 for size in ("base", "large", "huge")}
    assert {name: settings[name].count(settings[name].warmup_steps) for name in warmup} == warmup


def test_the_head_only_phase_shrinks_with_the_run_and_never_comes_back(pretrained, four_clips, tmp_path):
    def finetune(steps):
        options = {"max_steps": steps, "save_steps": 1, "save_total_limit": 9, "bf16": False}
        hf_d2v.finetune("ctc-1h", four_clips, tmp_path, pretrained, **options)

    finetune(2)
    assert not encoder_moved(pretrained, tmp_path / "checkpoint-1")
    assert encoder_moved(pretrained, tmp_path / "checkpoint-2")
    finetune(5)
    assert encoder_moved(tmp_path / "checkpoint-2", tmp_path / "checkpoint-3")
    with pytest.raises(UserError, match="the encoder would never learn"):
        hf_d2v.finetune("ctc-1h", four_clips, tmp_path / "other", pretrained, max_steps=5, head_only_steps=5)


def test_a_small_recipe_lowers_its_rate_for_a_large_model(four_clips, tmp_path):
    deep = hf_d2v.recipe_config("speech-v2-tiny", num_hidden_layers=16, intermediate_size=8)  # 4 times the recipe's
    hf_d2v.D2VAudioModel(deep).save_pretrained(tmp_path / "deep")
    for name, flags, rates in [("own", {}, [3.75e-4, 1.5e-3]), ("given", {"learning_rate": 1.5e-3}, [1.5e-3, None])]:
        hf_d2v.finetune("ctc-tiny", four_clips, tmp_path / name, tmp_path / "deep", max_steps=1, bf16=False, **flags)
        assert [identity(tmp_path / name)[key] for key in ("learning_rate", "head_learning_rate")] == rates
    before, after = weights(tmp_path / "deep"), weights(tmp_path / "own")
    moved = {name: float((after[f"d2v.{name}"] - weight).abs().max()) for name, weight in before.items()}
    assert max(moved.values()) == pytest.approx(3.75e-4, rel=0.1) and moved["frontend.convs.0.weight"] == 0


def test_mixup_does_not_depend_on_how_a_step_is_split(pictures, tmp_path):
    options = NARROW | {"max_steps": 2, "batch_size": 24, "logging_steps": 1}
    curves = {}
    for name, flags in {"whole": {}, "singly": {"per_device_train_batch_size": 1}, "none": {"mixup_prob": 0}}.items():
        hf_d2v.finetune("classify-image-tiny", pictures, tmp_path / name, **options, **flags)
        curves[name] = [line[key] for line in read_log(tmp_path / name) for key in ("loss", "grad_norm")]
    assert curves["singly"] == pytest.approx(curves["whole"], rel=1e-4)
    assert curves["none"] != pytest.approx(curves["whole"], rel=1e-2)


def test_short_rows_leave_the_limit_of_a_pretrained_tokenizer(reviews, tmp_path):
    small = shrunk("text-v2-tiny") | {"vocab_size": 300, "max_length": 32}
    hf_d2v.pretrain("text-v2-tiny", reviews, tmp_path / "start", max_steps=1, **small)
    hf_d2v.pretrain("text-continue", reviews, tmp_path / "run", tmp_path / "start", max_steps=1, max_length=8)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "run").model_max_length == 32
    rows = [int(identity(tmp_path / name)["data"].split()[0]) for name in ("start", "run")]
    assert rows[1] > 3 * rows[0]
    with pytest.raises(UserError, match="above the 32 tokens"):
        hf_d2v.pretrain("text-continue", reviews, tmp_path / "long", tmp_path / "start", max_length=64)


def test_more_pretraining_keeps_the_preprocessing_of_a_vit(pictures, tmp_path):
    sizes = {name: value for name, value in NARROW.items() if name != "bf16"}
    transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=4, **sizes)).save_pretrained(
        tmp_path / "vit"
    )
    own = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    own.save_pretrained(tmp_path / "vit")
    image = hf_d2v.load_image(pictures / "red/0.png")

    def pixels(name, **flags):
        hf_d2v.pretrain("vision-continue", pictures, tmp_path / name, tmp_path / "vit", max_steps=1, **flags)
        kind = json.loads((tmp_path / name / "preprocessor_config.json").read_text())["image_processor_type"]
        saved = getattr(transformers, kind.removesuffix("Pil") + "Pil").from_pretrained(tmp_path / name)
        return saved(image).pixel_values[0]

    assert np.array_equal(pixels("kept"), own(image).pixel_values[0])
    assert not np.array_equal(pixels("cropped", eval_crop_ratio=0.875), own(image).pixel_values[0])


def test_the_probe_follows_the_column_flags_that_name_its_columns(recipes, speech, tmp_path):
    _, *rows = (speech / "metadata.csv").read_text().splitlines()
    (tmp_path / "probe.csv").write_text("\n".join(["take,said,who", *(f"{speech}/{row}" for row in rows)]))
    options = {"max_steps": 1, "probe_data": str(tmp_path / "probe.csv")}
    with pytest.raises(UserError, match="no column 'sayd'"):
        columns = {"audio_column": "take", "text_column": "sayd"}
        hf_d2v.pretrain(recipes["pretrain"], tmp_path / "probe.csv", tmp_path / "run", **options, **columns)
    columns = {"audio_column": "take", "probe_label_column": "who"}
    hf_d2v.pretrain(recipes["pretrain"], tmp_path / "probe.csv", tmp_path / "run", **options, **columns)
    assert "probe_accuracy" in read_log(tmp_path / "run")[-1]


def test_a_dataset_dict_brings_its_validation_split(reviews, tmp_path, caplog):
    caplog.set_level("INFO", "hf_d2v")
    rows = datasets.Dataset.from_csv(str(reviews))
    parts = {"train": range(30), "validation": range(30, 40), "test": range(40, 48)}
    data = datasets.DatasetDict({name: rows.select(places) for name, places in parts.items()})
    hf_d2v.finetune("classify-text-tiny", data, tmp_path, max_steps=1, **NARROW)
    assert "eval_accuracy" in read_log(tmp_path)[-1]
    assert "Fine-tuning on 30 texts" in caplog.text
    assert "10 texts of the author's own data (split validation), 0 skipped" in caplog.text


@pytest.mark.parametrize("task", ["pretrain", "finetune"])
def test_validation_data_that_is_trained_on_is_refused_or_dropped(task, recipes, speech, tmp_path):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/copy.wav").write_bytes((speech / "voice0_0.wav").read_bytes())
    (tmp_path / "dev/copy.txt").write_text("ma")
    train, options = getattr(hf_d2v, task), {"eval_data": tmp_path / "dev", "max_steps": 1}
    with pytest.raises(UserError, match="overlap the training data"):
        train(recipes[task], speech, tmp_path / "run", **options)
    train(recipes[task], speech, tmp_path / "run", **options, drop_overlap=True)
    assert identity(tmp_path / "run")["data"].startswith("23 clips")


def test_held_out_text_in_pretraining_is_refused(reviews, tmp_path):
    (tmp_path / "dev.txt").write_text("The film was fine.\nSomething else.")
    with pytest.raises(UserError, match="overlaps the training data"):
        hf_d2v.pretrain("text-v2-tiny", reviews, tmp_path / "run", eval_data=tmp_path / "dev.txt")


def test_the_chosen_channel_is_the_one_trained_on(recipes, tmp_path):
    both = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 8000, 2))
    for name, clips in {"stereo": both, "right": both[..., 1]}.items():
        (tmp_path / name).mkdir()
        for i, clip in enumerate(clips):
            soundfile.write(tmp_path / name / f"{i}.wav", clip, 16_000)
    hf_d2v.pretrain(recipes["pretrain"], tmp_path / "stereo", tmp_path / "a", max_steps=1, channel=1)
    hf_d2v.pretrain(recipes["pretrain"], tmp_path / "right", tmp_path / "b", max_steps=1)
    assert read_log(tmp_path / "a")[0]["loss"] == pytest.approx(read_log(tmp_path / "b")[0]["loss"])
