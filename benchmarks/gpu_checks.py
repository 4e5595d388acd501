"""What `gpu.py` checks for each task: its loss and gradients against fp32, and a real run that is resumed."""

import json
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gpu_steps import HALF
from PIL import Image
from race import DEVICE
from training_rows import example

import hf_d2v
from hf_d2v import acceleration
from hf_d2v.acceleration.compilation import compiled
from hf_d2v.data.audio.synthetic import write_corpus
from hf_d2v.modalities import inputs_for
from hf_d2v.models.registry import model_classes
from hf_d2v.recipes import load_recipe

RECIPES = [
    *("speech-v2-tiny", "speech-v1-base", "sound-v2-tiny", "vision-v2-tiny", "vision-v1-base", "text-v2-tiny"),
    *("ctc-tiny", "joint-ctc-attention", "tag-tiny", "tag-crnn", "classify-image-tiny", "classify-text-tiny"),
]
RANDOM_FIELDS = ("_dropout", "layerdrop", "drop_path_rate", "mask_noise_std")
MAX_LOSS_ERROR, MAX_GRADIENT_ERROR, MAX_RESUME_ERROR = 0.01, 0.1, 0.01
STEPS = 8


def _batch(config: Any, head: str) -> dict[str, torch.Tensor]:
    sizes = [61, 47, 30, 52, 9, 58] if config.modality == "text" else [61_000, 47_000, 30_000, 52_000, 19_000, 58_000]
    examples = [example(config, size, seed) for seed, size in enumerate(sizes)]
    if head == "pretraining":
        return hf_d2v.D2VDataCollatorForPreTraining(config)(examples)
    inputs = inputs_for(config)
    batch = inputs.pad([each[inputs.key] for each in examples])
    if config.modality == "audio":
        batch["mask_seeds"] = torch.arange(len(sizes))
    if head == "classifier":
        return batch | {"labels": torch.tensor([0, 1, 1, 1, 1, 1])}
    return batch | {"labels": torch.randint(1, config.vocab_size, [len(sizes), 8])}


def errors_against_fp32(name: str) -> tuple[float, float]:
    """Of the loss and of the gradient, relative: the default path against the plain code in fp32 on the CPU."""
    torch.manual_seed(0)
    recipe = load_recipe(name)
    config = recipe.config()
    config.update({field: 0.0 for field in config.field_types() if field.endswith(RANDOM_FIELDS)})
    config.problem_type = None  # it follows from the labels
    config.num_hidden_layers = min(config.num_hidden_layers, 4)
    model, batch = model_classes(config)[recipe.head](config).train(), _batch(config, recipe.head)

    def loss_and_gradient(device: torch.device, scale: float) -> tuple[float, torch.Tensor]:
        model.to(device).zero_grad()
        with torch.autocast(device.type, HALF, enabled=scale > 1):
            loss = model(**{key: tensor.to(device) for key, tensor in batch.items()}).loss
        (loss * scale).backward()  # fp16 would lose small gradients without a scale
        gradients = [weight.grad.flatten().cpu() for weight in model.parameters() if weight.requires_grad]
        return loss.item(), torch.cat(gradients).double() / scale

    with acceleration.disabled():
        exact_loss, exact = loss_and_gradient(torch.device("cpu"), 1)
    with compiled() if DEVICE.type == "cuda" else nullcontext():
        loss, gradient = loss_and_gradient(DEVICE, 16)
    return abs(loss / exact_loss - 1), float((gradient - exact).norm() / exact.norm())


def _write_data(folder: Path, modality: str) -> tuple[Path, dict[str, Any]]:
    """A little labelled data, and the settings that suit it."""
    rng = np.random.default_rng(0)
    if modality == "audio":
        return write_corpus(folder, range(3), clips_each=8), {"batch_seconds": 12}
    folder.mkdir()
    if modality == "text":
        rows = (f"{' '.join(map(str, rng.integers(99, size=rng.integers(5, 40))))},{'ab'[i % 2]}" for i in range(400))
        (folder / "texts.csv").write_text("\n".join(["text,label", *rows]))
        return folder / "texts.csv", {"batch_size": 8, "tokenizer_name": None}
    for i in range(24):
        (folder / "ab"[i % 2]).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(256, size=(40, 40, 3), dtype=np.uint8)).save(folder / "ab"[i % 2] / f"{i}.png")
    return folder, {"batch_size": 8}


def error_after_resuming(name: str) -> float:
    """How far the last loss of a run that stopped half way is from that of one that did not, relative."""
    recipe = load_recipe(name)
    train = hf_d2v.pretrain if recipe.task == "pretrain" else hf_d2v.finetune
    # A constant rate, so that a short run is the first half of a long one.
    settings = {"warmup_steps": 0, "hold_steps": 0, "final_lr_ratio": 1, "learning_rate": 1e-4}
    settings |= {"logging_steps": 1, "disable_tqdm": True, "dataloader_num_workers": 0}
    if name.endswith("-base"):  # small checkpoints
        settings |= {"num_hidden_layers": 2, "average_top_k_layers": 2}
    if recipe.modality == "audio":
        settings |= {"min_seconds": 0} | ({"label_column": "speaker"} if recipe.head == "classifier" else {})
    with tempfile.TemporaryDirectory() as scratch:
        data, suited = _write_data(Path(scratch, "data"), recipe.modality)
        for folder, steps in [("whole", STEPS), ("resumed", STEPS // 2), ("resumed", STEPS)]:
            train(name, data, Path(scratch, folder), max_steps=steps, **settings, **suited)
        logs = (Path(scratch, folder, "log.jsonl").read_text().splitlines() for folder in ("whole", "resumed"))
        whole, resumed = (json.loads(lines[-1])["loss"] for lines in logs)
    return abs(resumed / whole - 1)


def check(name: str) -> list[str]:
    """A row of the table."""
    loss, gradient = errors_against_fp32(name)
    resumed = error_after_resuming(name)
    is_right = loss < MAX_LOSS_ERROR and gradient < MAX_GRADIENT_ERROR and resumed < MAX_RESUME_ERROR
    return [f"`{name}`", f"{loss:.1e}", f"{gradient:.1e}", f"{resumed:.1e}", "passed" if is_right else "FAILED"]
