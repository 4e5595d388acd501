"""What the converters of fairseq's checkpoints have in common: the layout, the objective and the fine-tuned heads.

A checkpoint has its settings under `cfg` and its tensors under `model`. Absent settings take fairseq's defaults.
"""

from abc import abstractmethod
from typing import Any

from transformers import Wav2Vec2Processor

from ..data.labels.label_set import LabelSet
from ..data.processors import make_feature_extractor
from ..data.text.vocabulary import make_processor
from ..errors import UserError
from ..models.classification import MULTI, SINGLE
from ..models.configuration import D2VConfig
from ..models.registry import CONFIGS, head_of
from .fairseq_parts import PREFIX
from .interface import Converter, Weights
from .settings import Fields, ForeignSettings, make_config, required, section
from .source import Source
from .tensor_names import BOOKKEEPING, Table, Tensors, rename

SETTINGS = {
    "attention_dropout": ("attention_dropout", 0.1),
    "activation_dropout": ("activation_dropout", 0.0),
    "feat_proj_dropout": ("dropout_input", 0.0),
    "loss_beta": ("loss_beta", 0.0),
    "ema_decay": ("ema_decay", 0.999),
    "ema_end_decay": ("ema_end_decay", 0.9999),
}
AUDIO_HEAD_SETTINGS = {
    "hidden_dropout": ("dropout", 0.0),
    "attention_dropout": ("attention_dropout", 0.0),
    "activation_dropout": ("activation_dropout", 0.0),
    "feat_proj_dropout": ("dropout_input", 0.0),
    "final_dropout": ("final_dropout", 0.0),
    "layerdrop": ("layerdrop", 0.0),
    "feature_grad_mult": ("feature_grad_mult", 0.0),
    "mask_time_prob": ("mask_prob", 0.5),
    "mask_time_length": ("mask_length", 10),
    "mask_feature_prob": ("mask_channel_prob", 0.0),
    "mask_feature_length": ("mask_channel_length", 10),
}
# Switches that change the network or the objective, and the one value of each that is supported.
SUPPORTED_SWITCHES = {
    "layer_norm_first": False,
    "extractor_mode": "layer_norm",
    "activation_fn": "gelu",
    "layer_type": "transformer",
    "crop_seq_to_multiple": 1,
    "norm_affine": True,
    "conv_pos_pre_ln": False,
    "learned_alibi": False,
    "learned_alibi_scale_per_layer": False,
    "blank_weight": 0,
    "normalize_before": False,
    "learned_pos": True,
    "no_scale_embedding": True,
    "layernorm_embedding": True,
    "no_token_positional_embeddings": False,
    "pooler_activation_fn": "tanh",
}
SUPPORTED_IN_PRETRAINING = {
    "batch_norm_target_layer": False,
    "group_norm_target_layer": False,
    "end_of_block_targets": False,
    "encoder_zero_mask": True,
    "add_positions_masked": False,
    "add_positions_all": False,
    "shared_decoder": None,
    "transformer_decoder": False,
    "recon_loss": 0,
    "d2v_loss": 1,
}
# fairseq's fine-tuned models, and the key under which each keeps the `cfg` that it was pretrained with.
PRETRAINING_CFG_KEYS = {
    "wav2vec_ctc": "w2v_args",
    "audio_classification": "d2v_args",
    "mae_image_classification": "pretrained_model_args",
    "data2vec_text_classification": "pretrained_model_args",
}
POOLING = {"lin_softmax": "linear_softmax", "average": "mean", "average_before": "mean", "mean_pooling": "mean"}


class FairseqCheckpoint:
    """The parts of a checkpoint, whether it is from pretraining or from fine-tuning."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content
        cfg = section(content, "cfg")
        model = section(cfg, "model")
        self.head: ForeignSettings | None = None  # the settings of a fine-tuned model
        pretraining_key = PRETRAINING_CFG_KEYS.get(model.get("_name", ""))
        if pretraining_key:
            cfg = section(model, pretraining_key)
            del model[pretraining_key]
            self.head = ForeignSettings(model)
        # The settings of pretraining.
        self.model = section(cfg, "model")
        self.task = ForeignSettings(section(cfg, "task", optional=True))
        self.dataset = ForeignSettings(section(cfg, "dataset", optional=True))
        self.task_state = section(content, "task_state", optional=True)

    @property
    def num_updates(self) -> int:
        history = self.content.get("optimizer_history") or [{}]
        if not isinstance(history, list) or not isinstance(history[-1], dict):
            raise UserError("its optimizer_history is damaged")
        return history[-1].get("num_updates", 0)

    def symbols(self) -> list[str]:
        """The vocabulary of a CTC model."""
        dictionary = required(self.task_state, "target_dictionary")
        if not hasattr(dictionary, "symbols"):
            raise UserError("its target_dictionary has no symbols")
        return dictionary.symbols


def pretrained_model_name(content: dict[str, Any]) -> str | None:
    """fairseq's name for the encoder in a checkpoint. None if the file is not fairseq's, or has the older layout."""
    cfg = content.get("cfg")
    if isinstance(cfg, dict) and isinstance(cfg.get("model"), dict):
        return str(FairseqCheckpoint(content).model.get("_name"))
    return None


def why_not_data2vec(content: dict[str, Any]) -> str:
    """The reason to give for a checkpoint file that no converter recognises."""
    if not isinstance(content.get("cfg"), dict):
        return "it lacks 'cfg', which a fairseq checkpoint has; if it is part of a model, name the folder"
    name = pretrained_model_name(content)
    if name is None:
        return "it holds one of fairseq's older models, which is not data2vec"
    return f"it holds a {name} model, which is not data2vec"


class FairseqConverter(Converter):
    """Reads one of fairseq's models. A subclass gives the tensor table and the encoder's fields."""

    fairseq_name: str  # the model's `_name`
    modality: str
    table: Table
    prenet_depth = 0  # the blocks before those that the targets may come from

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.checkpoint = FairseqCheckpoint(self.read_checkpoint())
        self.settings = ForeignSettings(self.flat_settings())
        self.settings.require(SUPPORTED_SWITCHES)
        if self.checkpoint.head is None:
            self.settings.require(SUPPORTED_IN_PRETRAINING)

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return pretrained_model_name(source.checkpoint) == cls.fairseq_name

    def origin(self) -> str:
        return "a fairseq checkpoint"

    def read_checkpoint(self) -> dict[str, Any]:
        """The source in fairseq's layout."""
        return self.source.checkpoint

    def flat_settings(self) -> dict[str, Any]:
        """The pretrained model's settings, with its nested sections merged in."""
        return self.checkpoint.model

    @abstractmethod
    def encoder_fields(self) -> Fields:
        """Our fields for the settings that only this version and modality have."""

    def weights(self) -> Weights:
        student = section(self.checkpoint.content, "model")
        teacher = student.pop("_ema", None) or student.pop("encoder._ema", None) or {}
        left_out = [name for name in student if name.startswith("encoder.lm_head.")]  # nothing here predicts words
        tensors = rename(_without(student, left_out), self.table, PREFIX)
        if "classifier.weight" in tensors:
            left_out += [name for name in tensors if name.startswith("predictor.")]
        teacher = rename(_with_student_names(teacher, student), self.table, PREFIX)
        return Weights(_without(tensors, left_out), left_out, teacher, self.checkpoint.num_updates)

    def config(self, tensors: Tensors) -> D2VConfig:
        head = self.checkpoint.head
        fields = self.encoder_fields()
        fields |= self._objective_fields(fields["num_hidden_layers"])
        if head is not None:
            fields |= self.head_fields(head)

        if self.modality == "text":
            fields["vocab_size"] = len(required(tensors, "d2v.frontend.tokens.weight"))
            fields["max_position_embeddings"] = len(required(tensors, "d2v.frontend.positions.weight"))
        if "classifier.weight" in tensors:
            fields |= self._label_fields(len(tensors["classifier.weight"]), fields.get("problem_type", SINGLE))
        if "lm_head.weight" in tensors:
            fields["vocab_size"] = len(self.checkpoint.symbols())
        return make_config(CONFIGS[self.modality], fields)

    def _objective_fields(self, num_layers: int) -> Fields:
        settings = self.settings
        loss_scale = settings.get("loss_scale", 0)
        return settings.rename(SETTINGS) | {
            "average_top_k_layers": min(settings.get("average_top_k_layers", 8), num_layers - self.prenet_depth),
            "target_layer_norms": settings.norms(
                instance_norm_target_layer="instance", layer_norm_target_layer="layer"
            ),
            "target_norms": settings.norms(layer_norm_targets="layer", instance_norm_targets="instance"),
            "ema_anneal_end_step": settings.get("ema_anneal_end_step", settings.get("max_update", 400_000)),
            "loss_scale": loss_scale if loss_scale > 0 else None,
        }

    def waveform_fields(self) -> Fields:
        """How a speech model's audio was prepared."""
        return self.checkpoint.task.rename(
            {"sampling_rate": ("sample_rate", 16_000), "do_normalize": ("normalize", True)}
        )

    def head_fields(self, head: ForeignSettings) -> Fields:
        """Our fields for the settings of a fine-tuned model."""
        head.require(SUPPORTED_SWITCHES)
        fields: Fields = {}
        if head.get("_name") == "audio_classification":
            fields["problem_type"] = MULTI
        if head.get("_name") in ("audio_classification", "mae_image_classification"):
            fields["pooling"] = self._pooling(head)
        if self.modality == "audio":
            fields |= head.rename(AUDIO_HEAD_SETTINGS)
            if not head.get("apply_mask", False):
                fields |= {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
        return fields

    def _pooling(self, head: ForeignSettings) -> str:
        default = "lin_softmax" if self.modality == "audio" else "mean_pooling"
        mode = head.get("eval_prediction_mode") or head.get("prediction_mode", default)
        pooling = POOLING.get(str(mode).lower())
        if pooling is None or (pooling == "linear_softmax" and self.modality == "vision"):
            raise UserError(f"prediction_mode={mode} is not supported")
        return pooling

    def _label_fields(self, num_labels: int, problem_type: str) -> Fields:
        fields: Fields = {"num_labels": num_labels}
        names = self.checkpoint.task_state.get("labels")
        if isinstance(names, list | dict) and len(names) == num_labels:
            fields |= LabelSet(problem_type, [str(name) for name in names]).config_fields()
        return fields

    def processor(self, config: D2VConfig) -> Wav2Vec2Processor | None:
        if head_of(config) != "ctc":
            return None
        extractor = make_feature_extractor(config.sampling_rate, config.do_normalize)
        return make_processor(self.checkpoint.symbols(), extractor, "|")  # the blank is the first symbol, `<s>`

    def unread_settings(self) -> set[str]:
        head = self.checkpoint.head
        if head is None:
            return self.settings.unread()
        return (self.settings.unread() | head.unread()) - head.read


def _without(tensors: Tensors, names: list[str]) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if name not in names}


def _with_student_names(teacher: Tensors, student: Tensors) -> Tensors:
    """A teacher's names lack the prefix of whichever module of the student it copied. This puts it back."""
    names = [name for name in teacher if not name.endswith(BOOKKEEPING)]
    for prefix in ("", "encoder.", "blocks.", "encoder.sentence_encoder."):
        if all(prefix + name in student for name in names):
            return {prefix + name: teacher[name] for name in names}
    raise UserError("its teacher has tensors that its student lacks")
