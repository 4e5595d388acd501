"""Times LRAP and mean average precision through `evaluate`, beside scikit-learn, and prints a Markdown table.

python benchmarks/ranking_metrics.py
"""

import math
import statistics
import time

import evaluate
import numpy as np
from sklearn.metrics import average_precision_score, label_ranking_average_precision_score

import hf_d2v

PEERS = {"lrap": label_ranking_average_precision_score, "map": average_precision_score}
SIZES = [(500, 10), (20_000, 527)]
TAGS_A_CLIP = 2.7  # as in AudioSet


def main() -> None:
    print("| metric | clips x classes | scikit-learn, ms | hf-d2v, ms | ratio |\n|---|---|---|---|---|")
    for name, peer in PEERS.items():
        metric = evaluate.load(hf_d2v.metrics.path(name))
        for shape in SIZES:
            rng = np.random.default_rng(0)
            truth = (rng.random(shape) < TAGS_A_CLIP / shape[1]).astype(np.int64)
            scores = (rng.standard_normal(shape) + 2 * truth).astype(np.float32)
            rounds = []
            for _ in range(5):
                start = time.perf_counter()
                theirs = peer(truth, scores)
                middle = time.perf_counter()
                ours = metric.compute(predictions=scores, references=truth)[name]
                rounds.append((1000 * (middle - start), 1000 * (time.perf_counter() - middle)))
                assert math.isclose(ours, theirs)
            sides = list(zip(*rounds, strict=True))
            cells = [f"{statistics.median(times):,.1f} ({min(times):,.1f} to {max(times):,.1f})" for times in sides]
            ratio = statistics.median(sides[0]) / statistics.median(sides[1])
            print(f"| {name} | {shape[0]:,} x {shape[1]} | {' | '.join(cells)} | {ratio:.1f}x |")


if __name__ == "__main__":
    main()
