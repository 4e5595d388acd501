"""Sweeps one setting over seeds, scores each run and plots the scores. Finished runs are kept, so it resumes.

An ablation pretrains for each value and seed, and then fine-tunes:

    python examples/sweep.py average_top_k_layers 1 2 4 --pretrain vision-v2-tiny --pretrain_data photos/ \\
        --finetune classify-image-tiny --data train/ --eval_data validation/ --output_dir runs/k

The paper's GLUE protocol fine-tunes one encoder at four rates, five times each, and reports the best mean:

    python examples/sweep.py --glue --model runs/encoder --data train.tsv --eval_data dev.tsv --output_dir runs/sst2
"""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

import hf_d2v

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("field", nargs="?", default="learning_rate")
parser.add_argument("values", nargs="*", default=["1e-5", "2e-5", "3e-5", "4e-5"])
parser.add_argument("--glue", action="store_true", help="short for --finetune classify-glue --seeds 5")
parser.add_argument("--pretrain", metavar="RECIPE", help="the field is one of this recipe; otherwise, of --finetune")
parser.add_argument("--finetune", metavar="RECIPE")
parser.add_argument("--seeds", type=int)
parser.add_argument("--metric", help="default: the first that `hf-d2v evaluate --json` prints")
parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE", help="settings for every run")
for flag in ("model", "pretrain_data", "data", "eval_data", "output_dir"):
    parser.add_argument(f"--{flag}", required=flag not in ("model", "pretrain_data"))
args = parser.parse_args()
if args.glue == bool(args.finetune) or bool(args.pretrain) != bool(args.pretrain_data):
    parser.error("give either --glue or --finetune, and --pretrain together with --pretrain_data")

hf_d2v.keep_freed_memory()
root, scores, metric = Path(args.output_dir), {value: [] for value in args.values}, args.metric
for value in args.values:
    for seed in range(args.seeds or (5 if args.glue else 3)):
        folder, encoder = root / f"{args.field}={value}" / f"seed-{seed}", args.model
        settings, swept = dict(pair.split("=", 1) for pair in args.set) | {"seed": seed}, {args.field: value}
        if args.pretrain:
            hf_d2v.pretrain(args.pretrain, args.pretrain_data, folder / "encoder", args.model, **settings | swept)
            encoder, swept = folder / "encoder", {}
        recipe = args.finetune or "classify-glue"
        settings |= {"metric_for_best_model": args.metric} if args.glue else {}
        hf_d2v.finetune(recipe, args.data, folder / "tuned", encoder, args.eval_data, **settings | swept)
        predictor = hf_d2v.Predictor(folder / "tuned")
        result = predictor.evaluate(predictor.load_corpus(args.eval_data, default_split="validation"))
        metric = metric or next(iter(result))
        scores[value].append(result[metric] or 0.0)  # the correlation of a constant prediction is undefined

means = {value: statistics.mean(runs) for value, runs in scores.items()}
best = (min if metric in ("wer", "cer", "mse") else max)(means, key=means.get)
(root / "scores.json").write_text(json.dumps({"field": args.field, "metric": metric, "scores": scores}, indent=2))
axes = Figure(figsize=(5, 3.5), layout="constrained").subplots()
axes.plot(list(means), list(means.values()), "o-", label="mean")
axes.plot(
    [value for value, runs in scores.items() for _ in runs],
    [x for runs in scores.values() for x in runs],
    "k.",
    label="one seed",
)
axes.set(xlabel=args.field, ylabel=metric)
axes.legend()
axes.figure.savefig(root / "scores.png", dpi=150)
print(f"The best {args.field} is {best}, with a mean {metric} of {means[best]:.4f}. See {root / 'scores.png'}.")
