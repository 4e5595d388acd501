"""How a run trains. Its settings are those of its task together with those of its modality.

Each setting is described once, in its class. `help()`, the flags, printed recipes and the manual all read it there.
"""

from .audio import Audio, AudioClassifier, AudioCTC, AudioPretrain, AudioSeq2Seq
from .base import Counted, Settings, SettingsGroup
from .tasks import CTC, Classifier, Finetune, Pretrain
from .text import Text, TextClassifier, TextPretrain
from .vision import Vision, VisionClassifier, VisionPretrain

__all__ = [
    "CTC",
    "MAY_CHANGE",
    "SCHEMAS",
    "Audio",
    "Classifier",
    "Counted",
    "Finetune",
    "Pretrain",
    "Settings",
    "SettingsGroup",
    "Text",
    "Vision",
]

# The settings class of each modality and head. A new one needs only its line here.
# A recipe that names no head gets the first one listed for its modality and command.
SCHEMAS: dict[tuple[str, str], type[Settings]] = {
    ("audio", "pretraining"): AudioPretrain,
    ("vision", "pretraining"): VisionPretrain,
    ("text", "pretraining"): TextPretrain,
    ("audio", "ctc"): AudioCTC,
    ("audio", "seq2seq"): AudioSeq2Seq,
    ("audio", "classifier"): AudioClassifier,
    ("vision", "classifier"): VisionClassifier,
    ("text", "classifier"): TextClassifier,
}

# The settings that may differ when a run is resumed. All others define the run.
MAY_CHANGE = {
    # Its length
    "max_steps", "num_train_epochs",
    # Where the data and the starting model are. They are compared by their content instead
    "dataset_config", "dataset_revision", "model_revision", "split", "eval_split", "data_dir",
    "audio_column", "text_column", "text_pair_column", "image_column", "label_column",
    "start_column", "end_column", "channel_column", "max_skipped_fraction", "allow_data_change",
    # The hardware
    "per_device_batch_seconds", "per_device_train_batch_size", "gradient_accumulation_steps", "bf16", "fp16",
    "gradient_checkpointing", "fsdp", "torch_compile", "use_cpu", "dataloader_num_workers",
    # Logs, checkpoints and the Hub
    "logging_steps", "eval_steps", "eval_strategy", "save_steps", "save_total_limit", "report_to", "disable_tqdm",
    "push_to_hub", "hub_model_id", "hub_private_repo", "hub_overwrite",
    # The probe and the collapse monitor
    "probe_data", "probe_label_column",
    "collapse_check_after", "min_target_std", "min_prediction_std", "min_between_clips_std",
}  # fmt: skip
