import runpy
import subprocess
import sys

import pytest
import torch
from helpers import ROOT
from transformers import AutoModel

import hf_d2v
from hf_d2v.errors import UserError
from hf_d2v.recipes import load_recipe, model_fields, names
from hf_d2v.recipes.settings import SCHEMAS, Counted, Finetune
from hf_d2v.training.optimization import make_optimizer, rate_factor
from hf_d2v_cli.main import main


@pytest.mark.parametrize("name", names())
def test_a_printed_recipe_is_the_same_recipe(name, tmp_path):
    (tmp_path / "copy.yaml").write_text(load_recipe(name).to_yaml())
    assert load_recipe(tmp_path / "copy.yaml").settings.model_dump() == load_recipe(name).settings.model_dump()
    assert load_recipe(tmp_path / "copy.yaml").chosen == {}  # so that a run refuses none of its lines
    assert hf_d2v.recipe_config(tmp_path / "copy.yaml").to_dict() == hf_d2v.recipe_config(name).to_dict()


@pytest.mark.parametrize(("size", "millions"), [("base", 93), ("large", 313)])
@pytest.mark.parametrize("version", [1, 2])
def test_the_published_sizes(version, size, millions):
    with torch.device("meta"):
        model = hf_d2v.D2VAudioModel(hf_d2v.recipe_config(f"speech-v{version}-{size}"))
    assert model.num_parameters() // 10**6 == millions


@pytest.mark.parametrize(
    ("recipe", "millions"),
    [
        *[("vision-v1-base", 85), ("vision-v1-large", 303), ("vision-v2-base", 85), ("vision-v2-large", 303)],
        *[("vision-v2-huge", 630), ("text-v1-base", 124), ("text-v2-large", 354), ("sound-v2-base", 85)],
    ],
)
def test_the_published_sizes_of_the_other_modalities(recipe, millions):
    with torch.device("meta"):
        assert AutoModel.from_config(hf_d2v.recipe_config(recipe)).num_parameters() // 10**6 == millions


@pytest.mark.parametrize(("name", "modality"), [("speech", "Audio"), ("vision", "Vision"), ("text", "Text")])
def test_the_defaults_are_version_1_base(name, modality):
    assert hf_d2v.recipe_config(f"{name}-v1-base").to_dict() == getattr(hf_d2v, f"D2V{modality}Config")().to_dict()


def test_steps_and_epochs_replace_each_other():
    assert load_recipe("vision-v1-base").settings.in_steps(10).max_steps == 8000
    assert load_recipe("vision-v1-base", max_steps=7).settings.in_steps(10).max_steps == 7
    assert load_recipe("vision-v2-base", num_train_epochs=3).settings.in_steps(10).max_steps == 30


def test_each_block_learns_slower_than_the_one_above():
    recipe = load_recipe("classify-image-tiny", layer_decay=0.5, learning_rate=1, head_learning_rate=3)
    model = hf_d2v.D2VVisionForImageClassification(recipe.config())
    rates = {
        id(w): group["lr"] for group in make_optimizer(model, recipe.settings).param_groups for w in group["params"]
    }
    names = ["classifier", "d2v.encoder.layers.3.fc1", "d2v.encoder.layers.0.fc1", "d2v.frontend.projection"]
    assert [rates[id(model.get_parameter(f"{name}.weight"))] for name in names] == [3, 1 / 2, 1 / 16, 1 / 32]


def test_typed_values_get_their_types():
    recipe = load_recipe("speech-v2-tiny", learning_rate="1e-4", bf16="False", target_norms="[layer, instance]")
    assert (recipe.settings.learning_rate, recipe.settings.bf16) == (1e-4, False)
    assert recipe.config().target_norms == ["layer", "instance"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"hiden_size": 8}, "did you mean hidden_size"),
        ({"max_steps": "abc"}, "--max_steps cannot be 'abc'"),
        ({"max_steps": 0}, "greater than 0"),
        ({"learning_rate": "inf"}, "finite"),
        ({"num_attention_heads": 7}, "multiple of num_attention_heads"),
        ({"mask_prob": 65}, "mask_prob must be from 0 to 1"),
        ({"average_top_k_layers": 0}, "average_top_k_layers"),
    ],
)
def test_a_wrong_value_is_named(override, message):
    with pytest.raises(UserError, match=message):
        hf_d2v.recipe_config("speech-v2-base", **override)


@pytest.mark.parametrize(
    ("recipe", "overrides", "factors"),
    [
        ("speech-v1-base", {}, {0: 0.01, 6000: 0.505, 12_000: 1, 372_000: 1, 386_000: 0.505, 400_000: 0.01}),
        ("speech-v1-base", {"lr_scheduler_type": "tri_stage_exponential"}, {386_000: 0.1, 400_000: 0.01}),
        ("speech-v2-base", {}, {0: 0, 4000: 0.5, 8000: 1, 204_000: 0.5, 400_000: 0}),
        ("ctc-100h", {}, {8000: 1, 40_000: 1, 80_000: 0.05}),
    ],
)
def test_schedules(recipe, overrides, factors):
    settings = load_recipe(recipe, **overrides).settings
    assert {step: rate_factor(settings, step) for step in factors} == pytest.approx(factors)


def test_the_manual_describes_every_setting():
    manual = (ROOT / "docs/configuration.md").read_text()
    recipes = list(map(load_recipe, names()))
    settings = {name for recipe in recipes for name in (*dict(recipe.settings), *model_fields(recipe.config()))}
    assert [name for name in settings if f"`{name}`" not in manual] == []


def test_the_manual_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/update_configuration.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["updated_page"](), "run `python docs/update_configuration.py`"


@pytest.mark.parametrize("settings_class", SCHEMAS.values())
def test_help_describes_every_setting(settings_class):
    fields = settings_class.model_fields | settings_class.head_fields()
    assert [name for name, field in fields.items() if not field.description] == []
    assert [name for name in settings_class.model_fields if f"\n    {name} (" not in settings_class.__doc__] == []


@pytest.mark.parametrize("kind", ["Audio", "AudioSeq2Seq", "Vision", "Text"])
def test_help_describes_every_config_field(kind):
    config_class = getattr(hf_d2v, f"D2V{kind}Config")
    descriptions = config_class.field_descriptions()
    assert descriptions.keys() == config_class.field_types().keys()
    assert [name for name, text in descriptions.items() if not text.endswith(".")] == []
    assert f"mask_prob (`float`, *optional*, defaults to `{config_class().mask_prob}`):" in config_class.__doc__
    assert ".md" not in config_class.__doc__  # the manual does not ship with a model


def test_a_printed_recipe_explains_its_values():
    lines = [" ".join(line.split()) for line in load_recipe("speech-v1-base", seed=7).to_yaml().splitlines()]
    assert "seed: 7 # Seeds the initial weights, the order of the data, crops, masks and dropout." in lines
    assert "hidden_size: 768 # The width of the encoder." in lines


@pytest.mark.parametrize(
    ("command", "recipe", "listed", "absent"),
    [
        (
            "pretrain",
            "speech-v1-base",
            "--hidden_size VALUE The width of the encoder. (in this recipe: 768)",
            "pooling",
        ),
        ("finetune", "ctc-100h", "--mask_time_prob VALUE", "mask_prob"),
        ("finetune", "classify-image-tiny", "--num_labels VALUE", "batch_seconds"),
    ],
)
def test_help_after_a_recipe_lists_its_flags(command, recipe, listed, absent, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, recipe, "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert stop.value.code == 0
    assert listed in text
    assert f"--{absent} " not in text


@pytest.mark.parametrize(("recipe", "message"), [("speech-v2-tny", "speech-v2-tiny?"), ("ctc-tiny", "hf-d2v finetune")])
def test_help_after_a_wrong_recipe_names_the_mistake(recipe, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["pretrain", recipe, "--help"])
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


def test_help_without_a_recipe_imports_nothing_heavy():
    code = "from hf_d2v_cli.main import main; main(['pretrain', '--help'])"
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True, check=True
    )
    assert "--output_dir" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported & {"hf_d2v", "torch", "transformers", "pydantic"}


def test_a_new_task_registers_its_settings_in_one_line(tmp_path, monkeypatch):
    class Counting(Finetune, Counted):
        largest_count: int = 3

    monkeypatch.setitem(SCHEMAS, ("vision", "counting"), Counting)
    path = tmp_path / "count.yaml"
    path.write_text("{task: finetune, modality: vision, head: counting, learning_rate: 1, batch_size: 2, max_steps: 1}")
    recipe = load_recipe(path, "finetune", largest_count="5")
    assert (recipe.head, recipe.settings.largest_count) == ("counting", 5)
    assert "largest_count: 5\n" in recipe.to_yaml()


def test_pretraining_takes_only_the_architecture_from_its_start():
    start = hf_d2v.recipe_config("ctc-tiny", feature_grad_mult=0)
    config = load_recipe("speech-v1-base").config_to_go_on(start)
    assert (config.num_mel_bins, config.hidden_size) == (start.num_mel_bins, start.hidden_size)
    assert (config.feature_grad_mult, config.num_views, config.mask_type, config.layerdrop) == (1, 1, "span", 0.05)
