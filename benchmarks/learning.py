"""The evidence that pretraining learns, as Markdown tables. Finished runs are kept in DIR, so it resumes.

    python benchmarks/learning.py DATA DIR [--parts probe race few_labels other_modalities ablations]

DATA has the folders an4, speech, sounds, tags and images, with train.parquet and test.parquet. It takes about four
hours of one core, and the ablations' plot needs the `plot` extra.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from runs import Runs

import hf_d2v

# The papers' recipes at the size of the tiny ones. They keep the waveform, 20 ms frames, masks, views, heads and rates.
SMALL = {
    **{"hidden_size": 192, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 512},
    **{"conv_dim": [128] * 7, "num_conv_pos_embedding_groups": 6, "decoder_size": 192, "decoder_groups": 6},
    # Base's position convolutions reach both ends of these short clips, and 1.0 collapsed with them at a rate of 1e-3.
    **{"num_conv_pos_embeddings": 2, "conv_pos_kernel_size": 13, "average_top_k_layers": 4},
    **dict.fromkeys(["hidden_dropout", "attention_dropout", "decoder_dropout", "layerdrop"], 0),
    **{"ema_end_decay": 0.9995, "ema_anneal_end_step": 2000, "warmup_steps": 0.1, "max_grad_norm": 5},
    **{"batch_seconds": 16, "min_seconds": 0.1, "speed_perturbation": 0.1},
}
RACE = {
    "paper-1.0": ("speech-v1-base", SMALL | {"max_steps": 3000, "hold_steps": 0.6}),
    "paper-2.0": ("speech-v2-base", SMALL | {"max_steps": 1500}),
    **{f"fast-{n}": ("speech-fast-tiny", {"max_steps": n, "batch_seconds": 16}) for n in (100, 400, 1400)},
}
ABLATIONS: dict[str, list[Any]] = {
    "average_top_k_layers": [1, 2, 4],
    "target_feature": ["attention", "ffn", "block"],
    "teacher_window": [0, 3, None],
}
SEEDS, LABELS, TUNING_STEPS = (1, 2, 3), 100, 6000


def table(header: str, rows: list[list[Any]]) -> None:
    print(f"\n| {header} |\n" + "|---" * (header.count("|") + 1) + "|")
    print(*(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n", flush=True)


def long_run(runs: Runs) -> Path:
    return runs.pretrain(
        "long", "speech-fast-tiny", "an4", "speech", data_weights=[2, 1], max_steps=18_000, save_steps=3000
    )


def probe(runs: Runs) -> None:
    rows = []
    usual = runs.pretrain("speech-v2-tiny", "speech-v2-tiny", "an4")
    for run in (usual, runs.pretrain("speech-v2-tiny-6000", "speech-v2-tiny", "an4", max_steps=6000), long_run(runs)):
        random, trained = runs.probe(run, "an4", trained=False), runs.probe(run, "an4")
        rows.append([run.name, f"{random:.1%}", f"{trained:.1%}", f"{1 - trained / random:.0%}"])
    table("Run | Probe CER, random weights | Pretrained | Cut", rows)


def race(runs: Runs) -> None:
    folders = {name: runs.pretrain(name, recipe, "an4", **settings) for name, (recipe, settings) in RACE.items()}
    seconds, rows = runs.step_seconds(dict(list(RACE.items())[:3]), "an4"), []
    for name, run in folders.items():
        timed, steps = name if name in seconds else "fast-100", RACE[name][1]["max_steps"]
        scores = runs.probe(folders[timed], "an4", trained=False), runs.probe(run, "an4")
        rows.append([name, steps, f"{steps * seconds[timed]:.0f}", *(f"{score:.1%}" for score in scores)])
    table("Run | Steps | Seconds at steady speed | Probe CER, random weights | Pretrained", rows)


def few_labels(runs: Runs) -> None:
    rows = []
    for name, model, settings in [
        ("scratch", None, {"architecture": "speech-fast-tiny"}),
        ("pretrained", long_run(runs), {}),
    ]:
        tune = partial(runs.finetune, recipe="ctc-tiny", data="an4", labels=LABELS, model=model, max_steps=TUNING_STEPS)
        rates = [tune(f"{name}-{seed}", **settings, seed=seed)["test"]["wer"] for seed in SEEDS]
        rows.append([name, ", ".join(f"{x:.1%}" for x in rates), f"{statistics.mean(rates):.1%}"])
    table(f"On {LABELS} utterances | Test WER by seed | Mean", rows)


def other_modalities(runs: Runs) -> None:
    rows = []
    for data, encoder, recipe, labels, metric, settings in [
        ("tags", "sound-v2-tiny", "tag-tiny", 64, "lwlrap", {"max_steps": 800}),
        ("images", "vision-v2-tiny", "classify-image-tiny", 1000, "accuracy", {}),
    ]:
        run = runs.pretrain(encoder, encoder, "sounds" if data == "tags" else data)
        scores = [runs.probe(run, data, trained) for trained in (False, True)]
        for name, model in [("scratch", None), ("pretrained", run)]:
            scores.append(runs.finetune(f"{data}-{name}", recipe, data, labels, model, **settings)["test"][metric])
        rows.append([f"{data}, {metric}", *(f"{score:.3f}" for score in scores), labels])
    table("Data | Probe, random weights | Pretrained | Few labels, from scratch | Pretrained | Labels", rows)


def ablations(runs: Runs) -> None:
    from matplotlib.figure import Figure

    figure, usual, rows = Figure(figsize=(9, 2.8), layout="constrained"), hf_d2v.recipe_config("speech-v2-tiny"), []
    for axes, (field, values) in zip(figure.subplots(1, len(ABLATIONS), sharey=True), ABLATIONS.items(), strict=True):
        scores = []
        for value in values:
            name = "ablation" if value == getattr(usual, field) else f"ablation-{field}-{value}"
            run = runs.pretrain(
                name, "speech-v2-tiny", "an4", max_steps=1000, ema_anneal_end_step=1000, **{field: value}
            )
            scores.append(100 * runs.probe(run, "an4"))
            rows.append([field, value, f"{scores[-1]:.1f}%"])
        axes.plot(["all" if value is None else str(value) for value in values], scores, "o-")
        axes.axhline(100 * runs.probe(runs.folder / "ablation", "an4", trained=False), color="grey", linestyle=":")
        axes.set(xlabel=field)
    figure.axes[0].set(ylabel="Probe CER, %", title="Dotted: random weights")
    figure.savefig(runs.folder / "ablations.png", dpi=100)
    table("Field | Value | Probe CER", rows)


def main() -> None:
    parts = {part.__name__: part for part in (probe, race, few_labels, other_modalities, ablations)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    hf_d2v.keep_freed_memory()
    transformers.logging.set_verbosity_error()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.parts:
        parts[name](Runs(args.data, args.folder))


if __name__ == "__main__":
    main()
