"""Every setting and model field, in every task, has an effect or is refused.

By default each option's effect is shown in one task, and in the others that the run reads it. With `EVERY_OPTION=1` in
the environment, its effect is shown in all of them, which takes some minutes.
"""

import hashlib
import json
import os
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest
import yaml
from helpers import read_log, weights, write_clip
from transformers import AutoConfig

import hf_d2v
from hf_d2v.recipes import load_recipe, model_fields, names

SIZE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
FRAMES = SIZE | {"num_conv_pos_embeddings": 1, "conv_pos_kernel_size": 3, "num_conv_pos_embedding_groups": 2}
WAVE = FRAMES | {"conv_dim": [4, 4], "conv_kernel": [20, 16], "conv_stride": [20, 16], "average_top_k_layers": 2}
MEL = FRAMES | {"num_mel_bins": 16, "conv_dim": [8]}
DECODER = {"decoder_size": 16, "decoder_groups": 2}
IMAGE = SIZE | {"image_size": 24, "patch_size": 4, "batch_size": 4}
TEXT = SIZE | {"tokenizer_name": None, "vocab_size": 280, "max_position_embeddings": 34, "batch_size": 4}
CRNN = {"hidden_size": 16, "num_hidden_layers": 1, "num_mel_bins": 16, "conv_dim": [2], "conv_stride": [4]}
FROM_MODEL = {"model": True, "eval_fraction": 0.3}
# The recipe, its data and its flags. Pretraining comes first, since its runs are the quickest.
TASKS = {
    "speech 2.0": ("speech-v2-tiny", "clips", MEL | DECODER),
    "speech 1.0": ("speech-v1-base", "clips", WAVE | {"min_seconds": 0, "layerdrop": 0, "hold_steps": 0}),
    "more speech": ("speech-continue", "clips", FROM_MODEL | {"min_seconds": 0}),
    "sound": ("sound-v2-tiny", "clips", SIZE | DECODER | {"num_mel_bins": 16, "patch_size": 8, "min_seconds": 0}),
    "images 1.0": ("vision-v1-base", "pictures", IMAGE | {"mask_length": 4}),
    "images 2.0": ("vision-v2-tiny", "pictures", IMAGE | DECODER),
    "text 1.0": ("text-v1-base", "reviews", TEXT | {"projection_sizes": [8], "mask_prob": 0.4, "hold_steps": 0}),
    "text 2.0": ("text-v2-tiny", "reviews", TEXT | DECODER | {"max_length": 32}),
    "ctc": ("ctc-tiny", "clips", MEL | {"hold_steps": 0}),
    "ctc from a model": ("ctc-100h", "clips", FROM_MODEL | {"mask_feature_length": 2, "layerdrop": 0, "hold_steps": 0}),
    "speller": ("las", "clips", CRNN | {"speller_size": 8, "beam_width": 1, "hold_steps": 0}),
    "tags": ("tag-tiny", "tagged", SIZE | {"mixup_prob": 0.3, "num_mel_bins": 16, "patch_size": 8}),
    "image classes": ("classify-image-tiny", "pictures", IMAGE | {"eval_fraction": 0.3}),
    "text classes": ("classify-text-tiny", "reviews", TEXT),
}
MAIN_TASKS = {"speech 2.0", "images 2.0", "text 2.0", "ctc", "speller", "tags", "image classes", "text classes"}
REFUSED = "refused"
# Methods of the settings and the configs that only check options.
CHECKS = (".check_fields", "._check_each_field", ".unread_in_run", ".unread_for_", ".unread_by_start")

# For each option, values to try. The first that differs from the run's own is taken.
VALUES = yaml.safe_load("""
{max_steps: [4], num_train_epochs: [0.1], learning_rate: [0.02], head_learning_rate: [0.02], layer_decay: [0.5],
 lr_scheduler_type: [tri_stage_exponential], warmup_steps: [2], hold_steps: [2], final_lr_ratio: [0.5],
 head_only_steps: [2], adam_beta1: [0.5], adam_beta2: [0.5], adam_epsilon: [0.01], weight_decay: [0.5],
 max_grad_norm: [0.001], seed: [1], eval_fraction: [0.5], logging_steps: [1], save_steps: [1], eval_steps: [1],
 batch_seconds: [1], batch_size: [2], min_seconds: [0.45], max_seconds: [0.55], speed_perturbation: [0.3], gain_db: [3],
 min_crop_area: [0.9], color_jitter: [0.7], rand_augment: [2], random_erasing: [1], eval_crop_ratio: [0.5],
 max_length: [8], text_case: [upper], text_units: [jamo], language: [fi], label_smoothing_factor: [0.3],
 mixup_prob: [0.9], mixup_alpha: [5], cutmix_alpha: [5],
 hidden_size: [32], num_hidden_layers: [3], num_attention_heads: [4], intermediate_size: [8], layer_norm_eps: [0.1],
 frontend_norm_eps: [0.1], initializer_range: [0.1], layer_scale_init_value: [0.3], num_class_tokens: [2],
 feat_proj_dropout: [0.4], hidden_dropout: [0.4], attention_dropout: [0.4], activation_dropout: [0.4],
 final_dropout: [0.4], layerdrop: [0.9], drop_path_rate: [0.9], mask_type: [block, span], mask_prob: [0.25],
 mask_length: [3], mask_prob_adjust: [0.4], num_views: [3], mask_noise_std: [1], decoder_layers: [3], decoder_size: [8],
 decoder_groups: [8], decoder_kernel: [1], decoder_dropout: [0.4], projection_sizes: [[4]], average_top_k_layers: [1],
 target_feature: [block], target_layer_norms: [[layer], [instance]], target_norms: [[instance]], teacher_window: [1],
 loss_beta: [0.01], loss_scale: [3], cls_loss_weight: [5], ema_decay: [0.5], ema_end_decay: [0.5],
 ema_anneal_end_step: [1], teacher_shares: [[encoder.layers.0]], sampling_rate: [12000], num_mel_bins: [24],
 mel_type: [kaldi, centred], mel_window_length: [256], mel_hop_length: [128], mel_min_frequency: [300],
 mel_max_frequency: [3000], patch_size: [2], conv_dim: [[6]], conv_kernel: [[5]],
 conv_stride: [[3]], feat_extract_norm: [group], feature_grad_mult: [0.5], num_conv_pos_embeddings: [2],
 conv_pos_kernel_size: [5], num_conv_pos_embedding_groups: [4], mask_time_prob: [0.8], mask_time_length: [5],
 mask_feature_prob: [0.8], mask_feature_length: [3], pooling: [cls], classifier_proj_size: [4], window_seconds: [0.2],
 speller_size: [4], speller_layers: [2], speller_dropout: [0.4], location_channels: [2], location_kernel_size: [3],
 ctc_weight: [0.5], label_smoothing: [0.4], image_size: [32], num_channels: [1], position_grid: [3],
 absolute_positions: [learned], vocab_size: [270], max_position_embeddings: [40], position_offset: [3],
 type_vocab_size: [2], random_token_prob: [0.8], leave_unmasked_prob: [0.8], problem_type: [multi_label_classification,
 single_label_classification]}
""")
# These leave the weights and the log as they are, or need other data or hardware, so their own tests show their effect.
# Here they must be read, or refused.
SHOWN_ELSEWHERE = yaml.safe_load("""
{dataset_config: x, dataset_revision: x, model_revision: x, split: x, eval_split: x, data_dir: x, data_weights: [1],
 audio_column: x, image_column: x, text_column: x, text_pair_column: x, label_column: x, speaker_column: x,
 start_column: x, end_column: x, channel_column: x, channel: 1, drop_overlap: true, max_skipped_fraction: 0.9,
 streaming: true, shuffle_buffer: 5, allow_data_change: true, probe_data: x, probe_label_column: x, tokenizer_name: x,
 architecture: x, keep_objective: true, keep_head: true, num_labels: 9, metric_for_best_model: f1, beam_width: 3,
 gradient_accumulation_steps: 2, per_device_batch_seconds: 1, per_device_train_batch_size: 1, bf16: true, fp16: true,
 gradient_checkpointing: true, torch_compile: true, use_cpu: true, dataloader_num_workers: 1, fsdp: true,
 eval_strategy: epoch, save_total_limit: 1, report_to: [x], disable_tqdm: true, push_to_hub: true, hub_model_id: x,
 hub_private_repo: false, hub_overwrite: true, collapse_check_after: 1, min_target_std: 0.5, min_prediction_std: 0.5,
 min_between_clips_std: 0.5, encoder_type: crnn}
""")
# The data or the tokenizer sets these, so every run refuses them.
NEVER_CHOSEN = {"pad_token_id": 3, "bos_token_id": 3, "eos_token_id": 3, "mask_token_id": 3}
NEVER_CHOSEN |= {"reads_pairs": True, "use_pooler": True}


class Task:
    """Runs one of `TASKS` for three steps, with any one option changed."""

    def __init__(self, recipe, data, flags, folder):
        self.recipe, self.data, self.folders = recipe, data, (folder / str(i) for i in count())
        size = {} if "batch_size" in flags else {"batch_seconds": 2}
        self.flags = {"max_steps": 3, "bf16": False} | size | flags
        loaded = load_recipe(recipe, **{name: value for name, value in self.flags.items() if name != "model"})
        self.train = getattr(hf_d2v, loaded.task)
        start = flags.get("model")
        config = loaded.config_to_go_on(AutoConfig.from_pretrained(start)) if start else loaded.config()
        self.options = dict(loaded.settings) | {name: getattr(config, name) for name in model_fields(config)}
        if loaded.head == "classifier":
            self.options |= {"problem_type": config.problem_type, "num_labels": None}

    def other_value(self, name):
        if name in SHOWN_ELSEWHERE or name in NEVER_CHOSEN:
            return (SHOWN_ELSEWHERE | NEVER_CHOSEN)[name]
        if isinstance(self.options[name], bool):
            return not self.options[name]
        assert name in VALUES, f"give {name} a value to try"
        return next((value for value in VALUES[name] if value != self.options[name]), VALUES[name][0])

    def result(self, **changes):
        """All that the run leaves, but for the files that merely repeat its options."""
        flags, folder = self.flags | changes, next(self.folders)
        if "num_train_epochs" in changes:
            del flags["max_steps"]
        self.train(self.recipe, self.data, folder, **flags)
        tensors = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in weights(folder).values()))
        log = [{name: x for name, x in line.items() if "per_second" not in name} for line in read_log(folder)]
        processor = [path.read_text() for path in sorted(folder.glob("*_config.json"))]
        checkpoints = sorted(path.name for path in folder.glob("checkpoint-*"))
        window = json.loads((folder / "config.json").read_text()).get("window_seconds")  # prediction reads it
        shutil.rmtree(folder)
        return tensors.hexdigest(), json.dumps(log), processor, checkpoints, window

    def result_with(self, name):
        try:
            return self.result(**{name: self.other_value(name)})
        except hf_d2v.UserError:
            return REFUSED


@pytest.fixture(scope="module")
def tasks(tmp_path_factory, pictures, reviews):
    folder = tmp_path_factory.mktemp("options")
    transcripts, tags = ["file_name,text"], ["file_name,labels"]
    for i in range(8):
        write_clip(folder / f"clips/{i}.wav", 0.4 + 0.03 * i, seed=i)
        transcripts.append(f"clips/{i}.wav,{['ab c', 'b 가!'][i % 2]}")
        tags.append(f"clips/{i}.wav,{['owl', 'owl', 'wren;owl', 'jay'][i % 4]}")
    (folder / "clips.csv").write_text("\n".join(transcripts), encoding="utf-8")
    (folder / "tagged.csv").write_text("\n".join(tags))
    data = {"clips": folder / "clips.csv", "tagged": folder / "tagged.csv", "pictures": pictures, "reviews": reviews}
    hf_d2v.pretrain("speech-v2-tiny", data["clips"], folder / "encoder", max_steps=1, **MEL, **DECODER)
    made = {}
    for name, (recipe, source, flags) in TASKS.items():
        start = {"model": folder / "encoder"} if "model" in flags else {}
        made[name] = Task(recipe, data[source], flags | start, folder / name)
    return made


def test_the_tasks_here_are_all_that_there_are():
    def kinds(recipes):
        return {(recipe.modality, recipe.head) for recipe in map(load_recipe, recipes)}

    assert kinds(TASKS[name][0] for name in MAIN_TASKS) == kinds(names())


def run_and_watch(task, monkeypatch):
    """A run's result, and the options that it looked at for more than checking or saving them."""
    read, package = set(), Path(hf_d2v.__file__).parent
    checkers = tuple(str(package / part) for part in ("recipes/loading.py", "recipes/options.py", "hub"))
    recipe = load_recipe(task.recipe)
    settings_class, config_class = type(recipe.settings), type(recipe.config())

    def watched(real):
        def __getattribute__(self, name):
            code = sys._getframe(1).f_code
            is_ours = code.co_filename.startswith(str(package))
            only_checks = code.co_filename.startswith(checkers) or any(x in code.co_qualname for x in CHECKS)
            if is_ours and not only_checks:
                read.add(name)
            return real(self, name)

        return __getattribute__

    def model_dump(self, real=settings_class.model_dump, **options):
        read.update(options.get("include", ()))
        return real(self, **options)

    with monkeypatch.context() as patch:
        for owner in (settings_class, config_class):
            patch.setattr(owner, "__getattribute__", watched(owner.__getattribute__))
        patch.setattr(settings_class, "model_dump", model_dump)
        return task.result(), read


@pytest.mark.parametrize("name", [x if x in MAIN_TASKS else pytest.param(x, marks=pytest.mark.slow) for x in TASKS])
def test_an_option_that_a_run_does_not_read_is_refused(name, tasks, monkeypatch):
    task = tasks[name]
    usual, read = run_and_watch(task, monkeypatch)
    # One that seems unread and is accepted may be read in some other way, so the result decides.
    assert [option for option in sorted(task.options.keys() - read) if task.result_with(option) == usual] == []


@pytest.mark.slow
def test_an_accepted_option_changes_the_result(tasks):
    shown, ignored = set(), []
    for name, task in tasks.items():
        usual = task.result()
        assert task.result() == usual
        for option in sorted(task.options.keys() - SHOWN_ELSEWHERE.keys()):
            if option in shown and not os.environ.get("EVERY_OPTION"):
                continue
            result = task.result_with(option)
            if result == usual:
                ignored.append((name, option))
            elif result != REFUSED:
                shown.add(option)
    assert ignored == []
    options = {option for task in tasks.values() for option in task.options}
    assert options - shown - SHOWN_ELSEWHERE.keys() == NEVER_CHOSEN.keys()
