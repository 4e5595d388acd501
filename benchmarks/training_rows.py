"""The pretraining step, the whole command, saving, and fine-tuning under `Trainer`."""

import json
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import arithmetic
import numpy as np
import torch
import transformers
from race import DEVICE, Row
from stock import stock_config, stock_pretraining

import hf_d2v
from hf_d2v.acceleration.devices import fast_bf16
from hf_d2v.modalities import inputs_for
from hf_d2v.models.registry import model_classes

BF16, SCALE = fast_bf16(DEVICE), 1 if DEVICE.type == "cpu" else 16  # a GPU gets that many times the rows
# The small and the large input of each recipe. Each is a list of steps: their rows, and the length of a row.
STEPS = {
    "speech-v1-base": ([(1, 41_000), (1, 67_000)], [(3, 101_000), (1, 219_000)]),
    "speech-v2-base": ([(1, 27_000), (1, 43_000)], [(2, 83_000), (1, 187_000)]),
    "speech-v2-large": ([(1, 35_000)], [(1, 99_000)]),
    "vision-v1-base": ([(3, 0)], [(12, 0)]),
    "vision-v2-base": ([(1, 0)], [(5, 0)]),
    "text-v1-base": ([(2, 96), (1, 300)], [(6, 200), (3, 512)]),
    "text-v2-base": ([(1, 60), (1, 110)], [(1, 230), (1, 512)]),
}
# The head, its encoder, its stock class, the median length of an example, and the small and the large batch.
HEADS = {
    "CTC": ("ctc", "speech-v1-base", "Data2VecAudioForCTC", 80_000, (2, 6)),
    "tagging": ("classifier", "speech-v1-base", "Data2VecAudioForSequenceClassification", 56_000, (2, 8)),
    "images": ("classifier", "vision-v1-base", "Data2VecVisionForImageClassification", 0, (3, 12)),
    "text": ("classifier", "text-v1-base", "Data2VecTextForSequenceClassification", 36, (8, 32)),
}


def example(config: Any, size: int, seed: int) -> dict[str, Any]:
    """Random, since what an input holds changes no time."""
    rng = np.random.default_rng(seed)
    if config.modality == "text":
        return {"input_ids": rng.integers(4, config.vocab_size, size), "seed": seed}
    shape = size if config.modality == "audio" else (3, config.image_size, config.image_size)
    return {inputs_for(config).key: rng.standard_normal(shape, np.float32), "seed": seed}


def masked_batches(config: Any, steps: list[tuple[int, int]]) -> list[dict[str, torch.Tensor]]:
    collate = hf_d2v.D2VDataCollatorForPreTraining(config, None)
    return [collate([example(config, size, seed) for seed in range(rows * SCALE)]) for rows, size in steps]


def pretraining_flops(config: Any, batches: list[dict[str, torch.Tensor]]) -> float:
    total = 0
    for batch in batches:
        masked = batch["bool_masked_pos"].sum(1).view(-1, config.num_views).float().mean(1).tolist()
        sizes = batch["attention_mask"].sum(1).tolist() if "attention_mask" in batch else [0] * len(masked)
        total += sum(map(partial(arithmetic.pretraining, config), sizes, masked))
    return total


def bare_steps(kind: str, config: Any, bf16: bool, make_batches: Callable[[], list[dict]]) -> Callable[[], Any]:
    """Forward pass, teacher, backward pass, fused AdamW and the teacher's update."""
    batches, ours = make_batches(), kind == "ours"
    flops = pretraining_flops(config, batches)
    batches = [{name: tensor.to(DEVICE) for name, tensor in batch.items()} for batch in batches]
    model = (transformers.AutoModelForPreTraining.from_config if ours else stock_pretraining)(config).to(DEVICE)
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], 1e-5, fused=True)
    model.train().teacher.eval()
    if kind == "compiled":
        model.compile()

    def work(batches: list[dict] = batches) -> dict[str, float]:
        for batch in batches:
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bf16):
                loss = model(**batch).loss if ours else model(batch)
            loss.backward()
            optimizer.step()  # ours moves its teacher here
            optimizer.zero_grad()
            if not ours:
                model.update_teacher()
        return {"flops": flops}

    work(batches if batches[1:] else batches * 2)  # memory still grows in the second step, beside the optimizer's
    return work


def step(args: Namespace) -> Iterator[Row]:
    for recipe, inputs in STEPS.items():
        config = hf_d2v.recipe_config(recipe, layerdrop=0)
        for steps, bf16 in dict.fromkeys([(0, False), (0, BF16), (1, BF16)]):
            unit = {"audio": "{} x {:.1f} s", "vision": "{} x 224 pixels", "text": "{0} x {2} tokens"}[config.modality]
            described = " and ".join(unit.format(rows * SCALE, size / 16_000, size) for rows, size in inputs[steps])
            side = partial(
                bare_steps, config=config, bf16=bf16, make_batches=partial(masked_batches, config, inputs[steps])
            )
            for peer in ["stock", "compiled"][: 1 + (DEVICE.type == "cuda")]:
                what = (
                    f"Step of `{recipe}`, {'bf16' if bf16 else 'fp32'}{', against torch.compile' * (peer != 'stock')}"
                )
                yield Row(what, described, partial(side, peer), partial(side, "ours"), 2, bf16=bf16)


def run_batches(recipe: str, data: Path, settings: dict[str, Any]) -> list[dict[str, torch.Tensor]]:
    """Those of the command's steps after its first."""
    from hf_d2v.tasks.unlabelled_data import read
    from hf_d2v.training.run import open_run

    with tempfile.TemporaryDirectory() as folder, open_run("pretrain", recipe, folder, None, settings) as run:
        dataset, _ = read(run, data, None).training_batches(0, 1, None)
        collate = hf_d2v.D2VDataCollatorForPreTraining(run.config, None)
        return [collate(dataset[step]) for step in range(1, settings["max_steps"])]


def whole_command(recipe: str, data: Path, settings: dict[str, Any], saving: bool = False) -> Callable[[], Any]:
    """By the clock, from the end of the first step to the end of the last, or from there to its checkpoint's."""
    from hf_d2v.training.progress import Progress
    from hf_d2v.training.run_folder import RunFolder

    flops, ends = pretraining_flops(hf_d2v.recipe_config(recipe), run_batches(recipe, data, settings)), []
    advance, commit = Progress.step, RunFolder.commit
    Progress.step = lambda self: (advance(self), ends.append(time.perf_counter()))
    RunFolder.commit = lambda self, *args: (commit(self, *args), ends.append(time.perf_counter()))

    def work() -> dict[str, Any]:
        ends.clear()
        with tempfile.TemporaryDirectory() as folder:
            hf_d2v.pretrain(recipe, data, folder, **settings, disable_tqdm=True)
            speed = json.loads(Path(folder, "log.jsonl").read_text().splitlines()[-1])["audio_seconds_per_second"]
        usual, saved = hf_d2v.recipes.load_recipe(recipe).settings, ends[-1] - ends[-2]
        share = saved / (usual.save_steps * usual.batch_seconds / speed)
        note = f"a checkpoint takes {saved:.2g} s, {share:.3%} of a default run"
        return {"seconds": ends[-2] - ends[0], "flops": flops, "note": note}

    return work


def command(args: Namespace) -> Iterator[Row]:
    for recipe, folder, steps, seconds in [
        ("speech-v2-tiny", "speech", 101, 32),
        ("speech-v2-base", "librispeech", 4, 16 * SCALE),
    ]:
        settings = {"max_steps": steps, "batch_seconds": seconds, "layerdrop": 0}
        data = next(args.data.glob(f"{folder}/t[re]*.parquet" if folder != "speech" else "speech/train.parquet"))
        config, kind = hf_d2v.recipe_config(recipe, layerdrop=0), "Opus" if folder == "speech" else "FLAC"
        peer = partial(bare_steps, "ours", config, BF16, partial(run_batches, recipe, data, settings))
        ours = partial(whole_command, recipe, data, settings)
        yield Row(
            f"`pretrain {recipe}` against its bare step",
            f"{steps - 1} x {seconds} s of {kind}",
            peer,
            ours,
            0.9,
            bf16=BF16,
        )


def lengths(median: int, count: int) -> list[int]:
    """Spread as those of utterances and sentences are."""
    return (
        (median * np.random.default_rng(0).lognormal(0, 0.5, count)).astype(int).clip(median // 5, 4 * median).tolist()
    )


def head_config(name: str) -> Any:
    head, recipe, *_ = HEADS[name]
    config = hf_d2v.recipe_config(recipe, layerdrop=0, **({"mask_time_prob": 0.3} if head == "ctc" else {}))
    config.num_labels = 20
    return config


def under_trainer(ours: bool, name: str, batch_size: int) -> Callable[[], Any]:
    """Two steps. Both sides get the same examples, padded to the longest of a batch."""
    (head, _, stock, median, _), config = HEADS[name], head_config(name)
    if ours:
        model = model_classes(config)[head](config)
    else:
        model = getattr(transformers, stock)(stock_config(config, num_labels=config.num_labels))
    if config.modality == "audio":
        model.freeze_feature_encoder()
    key, sizes = inputs_for(config).key, lengths(median, 2 * batch_size)

    def collate(rows: list[int]) -> dict[str, torch.Tensor]:
        pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        values = [torch.from_numpy(example(config, sizes[row], row)[key]) for row in rows]
        spelled = pad([torch.randint(1, 30, (sizes[row] // 1200,)) for row in rows], padding_value=-100)
        batch = {
            key: pad(values, padding_value=key == "input_ids"),
            "labels": spelled if head == "ctc" else torch.tensor(rows) % 20,
        }
        return batch | (
            {"attention_mask": pad([torch.ones(len(x), dtype=torch.long) for x in values])} if median else {}
        )

    folder = tempfile.TemporaryDirectory()
    settings = {"num_train_epochs": 1, "bf16": BF16, "use_cpu": DEVICE.type == "cpu", "save_strategy": "no"}
    arguments = transformers.TrainingArguments(
        folder.name,
        **settings,
        per_device_train_batch_size=batch_size,
        train_sampling_strategy="sequential",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, collate, range(len(sizes)))
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return lambda: (trainer.train(), folder)


def finetune(args: Namespace) -> Iterator[Row]:
    for name, (*_, median, batches) in HEADS.items():
        for batch in (SCALE * size for size in batches):
            flops = sum(map(partial(arithmetic.finetuning, head_config(name)), lengths(median, 2 * batch)))
            sides = (partial(under_trainer, ours, name, batch) for ours in (False, True))
            yield Row(
                f"`Trainer`, {name}, {'bf16' if BF16 else 'fp32'}", f"2 batches of {batch}", *sides, 2, flops, BF16
            )
