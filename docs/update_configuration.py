"""Rewrites the tables of configuration.md from the descriptions in the settings and config classes.

Run `python docs/update_configuration.py` after changing one. A table is the lines that follow a comment such as
`<!-- table: Pretrain -->`, and has the fields that the class adds to those that it inherits.
"""

import re
from pathlib import Path

from hf_d2v.models.configuration import D2VConfig
from hf_d2v.models.registry import ALL_CONFIGS
from hf_d2v.recipes.settings import SCHEMAS, Settings, SettingsGroup

PAGE = Path(__file__).with_name("configuration.md")
TABLE = re.compile(r"^(?P<comment><!-- table: (?P<name>\w+) -->\n)(?:\|.*\n)*", re.MULTILINE)

# The classes ship without the manual, so the links into it are kept here.
LINKS = {
    "[Data](data.md)": "dataset_config split eval_split data_dir",
    "[Held-out data](recordings.md#held-out-data)": "eval_fraction",
    "[Data at scale](many-gpus.md#data-at-scale)": "data_weights streaming shuffle_buffer",
    "[Many GPUs](many-gpus.md)": "allow_data_change fsdp",
    "[Batches](many-gpus.md#batches)": "gradient_accumulation_steps per_device_batch_seconds "
    "per_device_train_batch_size",
    "[To the Hub](checkpoints.md#to-the-hub)": "push_to_hub",
    "[Channels](recordings.md#channels)": "channel channel_column",
    "[The probe](reading-a-run.md#the-probe)": "probe_data",
    "[Collapse](reading-a-run.md#collapse)": "collapse_check_after",
    "[Going on from a trained head](training.md#going-on-from-a-trained-head)": "keep_head",
    "[Transcripts](data.md#transcripts)": "language text_case remove_punctuation text_units",
    "[Labels](data.md#labels)": "problem_type num_labels",
    "[Metrics](python.md#metrics)": "metric_for_best_model",
    "[Masks](#masks)": "mask_type",
    "[The classical baseline](sound.md#the-classical-baseline)": "encoder_type",
    "[The head](sound.md#the-head)": "use_weighted_layer_sum classifier_proj_size",
    "[Long recordings](sound.md#long-recordings)": "window_seconds",
}


def descriptions(owner: type) -> dict[str, str]:
    """The description of each field of a settings or config class, inherited ones included."""
    if issubclass(owner, D2VConfig):
        return owner.field_descriptions()
    if not issubclass(owner, SettingsGroup):
        return {}
    fields = dict(owner.model_fields)
    if issubclass(owner, Settings):
        fields |= owner.head_fields()
    return {name: field.description or "" for name, field in fields.items()}


def table(owner: type) -> str:
    """A Markdown table of the fields that `owner` is the first to describe."""
    inherited = [descriptions(base) for base in owner.__bases__]
    lines = ["| Name | Meaning |", "|---|---|"]
    for name, description in descriptions(owner).items():
        if any(base.get(name) == description for base in inherited):
            continue
        links = [f"See {link}." for link, names in LINKS.items() if name in names.split()]
        lines.append(f"| `{name}` | {' '.join([description, *links])} |")
    return "\n".join(lines) + "\n"


def updated_page() -> str:
    """The text of the page, with every table made afresh."""
    classes = {base.__name__: base for owner in [*SCHEMAS.values(), *ALL_CONFIGS] for base in owner.__mro__}
    return TABLE.sub(lambda match: match["comment"] + table(classes[match["name"]]), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
