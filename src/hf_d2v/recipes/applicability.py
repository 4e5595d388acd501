"""Which options a run reads. One that the user chose and the run would ignore is refused, with the one meant."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..errors import UserError

PRETRAINING_FIELDS = (
    "mask_type mask_prob mask_length mask_prob_adjust inverse_mask num_views drop_masked_tokens "
    "random_token_prob leave_unmasked_prob projection_sizes loss_beta loss_scale cls_loss_weight "
    "decoder_layers decoder_size decoder_groups decoder_kernel decoder_residual decoder_dropout "
    "average_top_k_layers target_feature target_layer_norms target_norms "
    "ema_decay ema_end_decay ema_anneal_end_step teacher_window teacher_shares"
)
TRANSFORMER_OPTIONS = (
    "num_attention_heads intermediate_size norm_first encoder_norm deepnorm layer_scale_init_value use_alibi "
    "attention_dropout activation_dropout layerdrop drop_path_rate gradient_checkpointing torch_compile"
)
TIME_CONVOLUTION_FIELDS = (
    "conv_bias feat_extract_norm feat_proj_layer_norm frontend_norm_eps feature_grad_mult "
    "num_conv_pos_embeddings conv_pos_kernel_size num_conv_pos_embedding_groups conv_pos_norm"
)
# Options that 0 or false turns off, as it does any dropout. Turning off what a run does not have is no mistake.
SWITCHES = (
    "layerdrop drop_path_rate mask_noise_std cls_loss_weight mixup_prob gain_db label_smoothing_factor "
    "head_only_steps fsdp gradient_checkpointing torch_compile hub_overwrite drop_overlap keep_head"
)


@dataclass(frozen=True)
class Unread:
    """Options that a run does not read."""

    names: str  # parted by spaces
    reason: str  # it follows "has no effect"
    meant: str | None = None  # the option that does the like in this run

    def __contains__(self, name: str) -> bool:
        return name in self.names.split()


@dataclass(frozen=True)
class Command:
    """What a run is given beside its recipe."""

    sources: int
    has_model: bool
    has_tokenizer: bool  # whether that model brings one
    has_validation: bool
    processes: int


def unread_by_task(modality: str, head: str) -> Iterator[Unread]:
    """The options that no run of this task reads, whatever its other settings."""
    if head == "pretraining":
        yield Unread("mask_time_prob mask_feature_prob", "in pretraining", meant="mask_prob")
        yield Unread("mask_time_length mask_feature_length", "in pretraining", meant="mask_length")
        yield Unread("window_seconds", "in pretraining", meant="max_seconds")
        yield Unread("final_dropout pooling use_weighted_layer_sum classifier_proj_size", "in pretraining")
    else:
        if modality == "audio":
            yield Unread("mask_prob", "in fine-tuning", meant="mask_time_prob")
            yield Unread("mask_length", "in fine-tuning", meant="mask_time_length")
        if head == "seq2seq":
            for name in ("layers", "size", "dropout"):
                yield Unread(f"decoder_{name}", "in fine-tuning", meant=f"speller_{name}")
        yield Unread(PRETRAINING_FIELDS, "in fine-tuning: it is for `hf-d2v pretrain`")

    if head in ("ctc", "seq2seq"):
        yield Unread("pooling use_weighted_layer_sum classifier_proj_size", "on a recogniser: it is for classifiers")
    if head == "ctc":
        yield Unread("window_seconds", "with CTC", meant="max_seconds")

    if modality == "audio":
        yield Unread("vocab_size pad_token_id", "on audio: a recogniser's alphabet comes from its transcripts")
        yield Unread("mixup_alpha cutmix_alpha", "on audio", meant="mixup_prob")
        if head == "classifier":
            yield Unread("text_column", "on an audio classifier", meant="label_column")
    else:
        yield Unread("freeze_feature_encoder", "on images or text", meant="freeze_encoder")
        if head != "pretraining":
            yield Unread("mask_noise_std", "in fine-tuning: it is for `hf-d2v pretrain`")
    if modality == "vision":
        yield Unread("frontend_norm_eps", "on images", meant="layer_norm_eps")
    if modality == "text":
        yield Unread("mixup_prob mixup_alpha cutmix_alpha", "on text: mixup is for sounds and images")
        yield Unread("pad_token_id bos_token_id eos_token_id mask_token_id", "in a run: the tokenizer sets it")
        yield Unread("reads_pairs", "in a run: the data sets it")
        yield Unread("use_pooler", "in a run: only the bare encoder has a pooler")


def _unread_by_settings(settings: Any, command: Command) -> Iterator[Unread]:
    if not settings.push_to_hub:
        yield Unread("hub_model_id hub_private_repo hub_overwrite", "without --push_to_hub")
    if settings.gradient_accumulation_steps:
        names = "per_device_batch_seconds per_device_train_batch_size"
        yield Unread(names, "beside --gradient_accumulation_steps, which also sizes the micro-batches")
    if settings.eval_steps:
        yield Unread("eval_strategy", "beside --eval_steps")
    if settings.eval_fraction or not command.has_validation:
        yield Unread("drop_overlap", "without --eval_data or --eval_split")
    if command.processes == 1:
        yield Unread("fsdp", "on one process: start several with torchrun or `accelerate launch`")
    if command.sources == 1:
        yield Unread("data_weights", "with a single --data")


def _unread_in_pretraining(settings: Any, config: Any, command: Command) -> Iterator[Unread]:
    if settings.streaming:
        yield Unread("eval_strategy", "on a stream, which has no epochs", meant="eval_steps")
    else:
        yield Unread("shuffle_buffer", "without --streaming")
    if not settings.probe_data:
        yield Unread("probe_label_column", "without --probe_data")
    if not settings.probe_data and not command.has_validation:
        yield Unread("eval_steps eval_strategy", "without --eval_data, --eval_fraction or --probe_data")
    if config.modality == "text":
        yield Unread("drop_overlap", "on packed text")
    if config.modality == "audio" and (not settings.probe_data or settings.probe_label_column):
        yield Unread("text_column", "in pretraining on audio, unless a probe reads transcripts")

    if config.mask_type != "block":
        yield Unread("mask_prob_adjust inverse_mask", "without --mask_type block")
    if config.drop_masked_tokens:
        yield Unread("random_token_prob leave_unmasked_prob", "with drop_masked_tokens")
    else:
        yield Unread("mask_noise_std", "without --drop_masked_tokens")
    if not config.decoder_layers:
        names = "decoder_size decoder_groups decoder_kernel decoder_residual decoder_dropout"
        yield Unread(names, "without --decoder_layers")
    if not config.ema_anneal_end_step:
        yield Unread("ema_decay", "with an ema_anneal_end_step of 0", meant="ema_end_decay")
    elif config.ema_decay == config.ema_end_decay:
        yield Unread("ema_anneal_end_step", "while ema_decay and ema_end_decay are equal")


def _unread_in_finetuning(settings: Any, config: Any, command: Command) -> Iterator[Unread]:
    if not command.has_validation:
        yield Unread("metric_for_best_model", "without --eval_data or --eval_fraction")
    if settings.freeze_encoder:
        names = "head_only_steps layer_decay freeze_feature_encoder feature_grad_mult gradient_checkpointing"
        yield Unread(names, "with --freeze_encoder")
    if settings.freeze_encoder and settings.head_learning_rate is not None:
        yield Unread("learning_rate", "with --freeze_encoder", meant="head_learning_rate")
    if command.has_model and settings.freeze_feature_encoder:
        yield Unread("feature_grad_mult", "without --freeze_feature_encoder false")


def _unread_by_classifiers(settings: Any, config: Any) -> Iterator[Unread]:
    if not settings.mixup_prob:
        yield Unread("mixup_alpha cutmix_alpha", "without --mixup_prob")
    if config.modality == "vision" and not settings.mixup_alpha and not settings.cutmix_alpha:
        yield Unread("mixup_prob", "without --mixup_alpha or --cutmix_alpha")
    if config.modality == "vision" and config.pooling == "mean" and config.norm_first:
        yield Unread("encoder_norm", "with mean pooling, which has a norm of its own")


def _unread_on_audio(head: str, settings: Any, config: Any) -> Iterator[Unread]:
    if config.do_normalize:
        yield Unread("gain_db", "on a model that standardises each clip (do_normalize)")
    if not settings.eval_fraction and not (head == "pretraining" and settings.probe_data):
        yield Unread("speaker_column", "without --eval_fraction")

    if not config.is_transformer:
        yield Unread(TRANSFORMER_OPTIONS, "on a crnn: it is for Transformers")
    if config.reads_plane:
        yield Unread(TIME_CONVOLUTION_FIELDS, "on patches or a crnn")
    if config.is_grid:
        yield Unread("conv_dim conv_kernel conv_stride freeze_feature_encoder", "on patches: they have no convolutions")
    if not config.num_mel_bins:
        names = "mel_type mel_window_length mel_hop_length mel_min_frequency mel_max_frequency"
        yield Unread(names, "without --num_mel_bins")
    if not config.feat_proj_layer_norm:
        yield Unread("frontend_norm_eps", "without --feat_proj_layer_norm")
    if not config.num_conv_pos_embeddings:
        names = "conv_pos_kernel_size num_conv_pos_embedding_groups conv_pos_norm"
        yield Unread(names, "without --num_conv_pos_embeddings")
    if head != "classifier" and (config.deepnorm or not config.is_transformer):
        yield Unread("initializer_range", "with deepnorm or on a crnn")

    if head == "pretraining":
        return
    if not config.mask_feature_prob:
        yield Unread("mask_feature_length", "without --mask_feature_prob")
    if not config.mask_time_prob:
        yield Unread("mask_time_length mask_noise_std", "without --mask_time_prob")
    if not config.drop_masked_tokens and not config.reads_plane:
        yield Unread("mask_noise_std", "on a model that masks with a learned token")


def _unread_by_encoder(config: Any) -> Iterator[Unread]:
    if config.num_hidden_layers == 1:
        yield Unread("drop_path_rate", "on a single block, since it rises from 0 in the first")
    if config.modality == "vision":
        has_bias = config.use_shared_relative_position_bias or config.use_relative_position_bias
        if config.absolute_positions == "none" and not has_bias:
            yield Unread("position_grid", "on a model without positions")


def unread_by_recipe(head: str, settings: Any, config: Any, command: Command) -> Iterator[Unread]:
    """The options that this run does not read, by its task and its other options."""
    yield from unread_by_task(config.modality, head)
    yield from _unread_by_settings(settings, command)
    yield from _unread_by_encoder(config)
    if head == "pretraining":
        yield from _unread_in_pretraining(settings, config, command)
    else:
        yield from _unread_in_finetuning(settings, config, command)
    if head == "classifier":
        yield from _unread_by_classifiers(settings, config)
    if config.modality == "audio":
        yield from _unread_on_audio(head, settings, config)
    if config.modality == "text" and settings.tokenizer_name and not command.has_model:
        yield Unread("vocab_size", "without --tokenizer_name none")


def unread_by_start(head: str, config: Any, command: Command) -> Iterator[Unread]:
    """The options that are only for a run from scratch, or only for one from a model. A recipe may hold both kinds."""
    if not command.has_model:
        names = "model_revision head_only_steps freeze_feature_encoder keep_head"
        yield Unread(names, "without --model")
        return
    yield Unread("architecture", "with --model, which keeps its own")
    if command.has_tokenizer:
        yield Unread("tokenizer_name", "with this --model, which has a tokenizer of its own")
    if config.modality == "audio" and head != "classifier":
        yield Unread("initializer_range", "with --model")


@dataclass(frozen=True)
class Choice:
    """A value that the user gave, by a flag or in a recipe file of their own."""

    name: str
    value: Any
    file: str | None  # None for a flag

    def __str__(self) -> str:
        return f"{self.name} in {self.file}" if self.file else f"--{self.name}"

    @property
    def is_off(self) -> bool:
        is_switch = self.name.endswith("_dropout") or self.name in SWITCHES.split()
        return self.value is None or (is_switch and not self.value)

    def refuse_if_in(self, unread: Unread) -> None:
        if self.name in unread and not self.is_off:
            advice = f"did you mean --{unread.meant}?" if unread.meant else "leave it out"
            raise UserError(f"{self} has no effect {unread.reason}; {advice}")
