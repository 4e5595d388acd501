"""Reads fairseq's checkpoints, and the Hub layouts of emotion2vec and EAT, which are its 2.0 model repacked."""

import math
from typing import Any

import yaml
from torch import Tensor

from ..data.labels.label_set import LabelSet
from ..data.processors import make_feature_extractor
from ..data.text.vocabulary import make_processor
from ..errors import UserError
from ..files import read_text
from ..models.classification import MULTI, SINGLE
from ..models.registry import CONFIGS
from ..recipes import load_recipe
from . import eat
from .assembly import Tensors, assemble, rename
from .fairseq_config import translate
from .foreign_settings import ForeignSettings
from .saved import SavedModel
from .stored import Stored, read_tensors
from .tensor_names import BOOKKEEPING, FAIRSEQ, FAIRSEQ_WRAPPERS


def read_fairseq(
    stored: Stored, checkpoint: dict[str, Any], origin: str = "a fairseq checkpoint", labels: list[str] | None = None
) -> SavedModel:
    if not isinstance(checkpoint["cfg"]["model"], dict):
        raise UserError("it holds one of fairseq's older models, which is not data2vec")
    modality, fields, prenet, unread = translate(checkpoint["cfg"])
    student = dict(checkpoint["model"])
    teacher = student.pop("_ema", None) or student.pop("encoder._ema", None) or {}
    left_out = [name for name in student if name.startswith("encoder.lm_head.")]  # nothing here predicts words
    weights = rename(
        {name: x for name, x in student.items() if name not in left_out}, FAIRSEQ, FAIRSEQ_WRAPPERS, prenet
    )
    weights |= eat.rescaled_patch_embedding(checkpoint["cfg"]["model"], weights)
    state = checkpoint.get("task_state") or {}

    if modality == "text":
        fields["vocab_size"], fields["max_position_embeddings"] = (
            len(weights[f"d2v.frontend.{name}.weight"]) for name in ("tokens", "positions")
        )
    if "classifier.weight" in weights:
        left_out += [name for name in weights if name.startswith("predictor.")]
        weights = {name: tensor for name, tensor in weights.items() if name not in left_out}
        names = labels or state.get("labels")
        fields["num_labels"] = len(weights["classifier.weight"])
        if isinstance(names, list | dict) and len(names) == fields["num_labels"]:
            fields |= LabelSet(fields.get("problem_type", SINGLE), list(map(str, names))).config_fields()
    symbols = state["target_dictionary"].symbols if "lm_head.weight" in weights else None
    config = CONFIGS[modality](**fields | ({"vocab_size": len(symbols)} if symbols else {}))

    def processor() -> Any:
        """fairseq's blank is its first symbol, `<s>`."""
        return symbols and make_processor(
            symbols, make_feature_extractor(config.sampling_rate, config.do_normalize), "|"
        )

    updates = (checkpoint.get("optimizer_history") or [{}])[-1].get("num_updates", 0)
    averaged = _rename_teacher(teacher, student, prenet)
    return assemble(
        stored, origin, config, weights, processor, teacher=averaged, updates=updates, left_out=left_out, unread=unread
    )


def _rename_teacher(teacher: Tensors, student: Tensors, prenet: int) -> Tensors:
    """A teacher's names lack the prefix of whichever module it copied."""
    tensors = {name: tensor for name, tensor in teacher.items() if not name.endswith(BOOKKEEPING)}
    for prefix in ("", "encoder.", "blocks.", "encoder.sentence_encoder."):
        if all(prefix + name in student for name in tensors):
            return rename(
                {prefix + name: tensor for name, tensor in tensors.items()}, FAIRSEQ, FAIRSEQ_WRAPPERS, prenet
            )
    raise UserError("its teacher has tensors that its student lacks")


def read_emotion2vec(stored: Stored) -> SavedModel | None:
    """FunASR's layout: `config.yaml`, a checkpoint that `configuration.json` names, and the labels in `tokens.txt`."""
    path = stored.file("config.yaml")
    try:
        values = yaml.safe_load(read_text(path)) if path else None
    except yaml.YAMLError:
        raise UserError("its config.yaml is damaged") from None
    if not isinstance(values, dict) or values.get("model") != "Emotion2vec":
        return None
    filename = (stored.json("configuration.json") or {}).get("file_path_metas", {}).get("init_param", "model.pt")
    if (file := stored.file(filename.rpartition("/")[2])) is None:
        raise UserError(f"it lacks {filename}")
    checkpoint = read_tensors(file)
    tensors = dict(checkpoint.get("model") or checkpoint.get("state_dict") or checkpoint)
    model = values["model_conf"] | {"_name": "data2vec_multi"}
    model["norm_eps"] = float(model.get("norm_eps", 1e-6))  # YAML reads 1e-05 as text
    labels = None
    if "proj.weight" in tensors and (tokens := stored.file("tokens.txt")):
        names = [line.strip() for line in read_text(tokens).splitlines() if line.strip()]
        used = [i for i, name in enumerate(names) if not name.startswith("unuse")]  # its own code never predicts these
        if len(names) != len(tensors["proj.weight"]):
            raise UserError(f"its tokens.txt has {len(names)} labels, but its head has {len(tensors['proj.weight'])}")
        tensors |= {name: tensors[name][used] for name in ("proj.weight", "proj.bias")}
        labels = [names[i] for i in used]
    cfg = {"model": model, "task": {"normalize": model.pop("normalize", True)}}
    return read_fairseq(stored, {"cfg": cfg, "model": tensors}, "an emotion2vec model", labels)


def read_eat(stored: Stored, values: dict[str, Any]) -> SavedModel:
    """The layout of EAT and SSLAM, which holds the encoder and perhaps a head."""
    settings, weights = ForeignSettings(values), rename(stored.tensors(), FAIRSEQ, FAIRSEQ_WRAPPERS)
    get = settings.get
    fixed = {"in_chans": 1, "layer_norm_first": False, "norm_affine": True, "fixed_positions": True}
    settings.require(fixed | {"stride": get("patch_size", 16)})
    width = get("embed_dim", 768)
    fields = load_recipe("sound-v2-base").model | {
        "hidden_size": width,
        "num_hidden_layers": get("depth", 12),
        "num_attention_heads": get("num_heads", 12),
        "intermediate_size": int(width * get("mlp_ratio", 4)),
        "layer_norm_eps": get("norm_eps", 1e-6),
        "patch_size": get("patch_size", 16),
        "num_mel_bins": get("mel_bins", 128),
        "decoder_size": width,
        "decoder_groups": math.gcd(16, width),
    }
    if isinstance(head := weights.get("classifier.weight"), Tensor):
        problem = MULTI if len(head) == 527 else SINGLE  # AudioSet's tags, or the classes of another set
        seconds = get("img_size", [1024])[0] / eat.FRAMES_PER_SECOND
        fields |= {"pooling": "cls", "num_labels": len(head), "problem_type": problem, "window_seconds": seconds}
    config = CONFIGS["audio"](**fields)
    return assemble(stored, "an EAT model", config, weights, lambda: None, unread=settings.unread())
