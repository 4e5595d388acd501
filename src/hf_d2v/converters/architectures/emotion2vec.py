"""emotion2vec, which is fairseq's 2.0 speech model in FunASR's layout.

`config.yaml` has the settings, `configuration.json` names the checkpoint, and `tokens.txt` has the labels.
"""

from pathlib import Path
from typing import Any

import yaml

from ...errors import UserError
from ...files import read_text
from ..settings import required, section
from ..source import ModelFiles, Source, read_tensors
from ..tensor_names import Tensors
from .fairseq_v2 import FairseqV2Converter


class Emotion2VecConverter(FairseqV2Converter):
    model_types = ("emotion2vec",)  # only for the list of what converts, as it has no config.json

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.config_json is None and _read_config(source.files).get("model") == "Emotion2vec"

    def origin(self) -> str:
        return "an emotion2vec model"

    def read_checkpoint(self) -> dict[str, Any]:
        files = self.source.files
        tensors, labels = _read_weights(files), None
        tokens_file = files.file("tokens.txt") if "proj.weight" in tensors else None
        if tokens_file:
            tensors, labels = _drop_unused_labels(tensors, tokens_file)

        model = section(_read_config(files), "model_conf")
        try:
            model["norm_eps"] = float(model.get("norm_eps", 1e-6))  # YAML reads 1e-05 as text
        except (ValueError, TypeError):
            raise UserError(f"norm_eps={model['norm_eps']} is not a number") from None
        model["_name"] = self.fairseq_name
        task = {"normalize": model.pop("normalize", True)}
        return {"cfg": {"model": model, "task": task}, "model": tensors, "task_state": {"labels": labels}}


def _read_config(files: ModelFiles) -> dict[str, Any]:
    """The content of `config.yaml`. Empty if there is none."""
    path = files.file("config.yaml")
    try:
        values = yaml.safe_load(read_text(path)) if path else None
    except yaml.YAMLError:
        raise UserError("its config.yaml is damaged") from None
    return values if isinstance(values, dict) else {}


def _read_weights(files: ModelFiles) -> Tensors:
    paths = section(files.json("configuration.json") or {}, "file_path_metas", optional=True)
    filename = str(paths.get("init_param", "model.pt"))
    path = files.file(filename.rpartition("/")[2])
    if path is None:
        raise UserError(f"it lacks {filename}")
    content = read_tensors(path)
    return section(content, "model", optional=True) or section(content, "state_dict", optional=True) or content


def _drop_unused_labels(tensors: Tensors, tokens_file: Path) -> tuple[Tensors, list[str]]:
    """The tensors and label names without the `unuse` labels, which emotion2vec's own code never predicts."""
    names = [line.strip() for line in read_text(tokens_file).splitlines() if line.strip()]
    if len(names) != len(tensors["proj.weight"]):
        raise UserError(f"its tokens.txt has {len(names)} labels, but its head has {len(tensors['proj.weight'])}")
    used = [i for i, name in enumerate(names) if not name.startswith("unuse")]
    head = {name: required(tensors, name)[used] for name in ("proj.weight", "proj.bias")}
    return tensors | head, [names[i] for i in used]
