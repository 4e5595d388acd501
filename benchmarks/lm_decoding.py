"""Times beam search with a language model beside pyctcdecode, on the same logits, and prints a Markdown table.

    pip install --no-deps pyctcdecode pygtrie ufal-kenlm
    python benchmarks/lm_decoding.py MODEL DATA...

MODEL carries its language model, as after `hf-d2v lm tune`. Both sides get its weights and words, and 100 beams.
"""

import statistics
import sys
import time

import numpy as np
from pyctcdecode import build_ctcdecoder

import hf_d2v
from hf_d2v.metrics.edits import error_rates


def main() -> None:
    predictor = hf_d2v.Predictor(sys.argv[1])
    lm, search = predictor.lm, predictor.transcriber.library
    peer = build_ctcdecoder([*search.ids, ""], str(lm.path), lm.words, lm.alpha, lm.beta, lm.unk_score_offset)
    contenders = [lambda x: peer.decode(x[:, search.columns], 100), lambda x: predictor.transcriber([x])["text"]]
    print("| data | frames | pyctcdecode, s | hf-d2v, s | ratio | WER, theirs and ours |\n" + "|---" * 6 + "|")
    for data in sys.argv[2:]:
        corpus, clips = predictor.over_corpus(
            predictor.load_corpus(data), lambda outputs: np.concatenate(list(predictor.log_probs(outputs)))
        )
        times, rates = [[], []], [0.0, 0.0]
        for _ in range(3):
            for side, decode in enumerate(contenders):
                start = time.perf_counter()
                texts = list(map(decode, clips))
                times[side].append(time.perf_counter() - start)
                rates[side] = error_rates(texts, [clip.text for clip in corpus.items])["wer"]
        cells = [f"{statistics.median(own):.2f} ({min(own):.2f} to {max(own):.2f})" for own in times]
        ratio = statistics.median(times[0]) / statistics.median(times[1])
        cells += [f"{ratio:.1f}x", f"{rates[0]:.2%}, {rates[1]:.2%}"]
        print(f"| {data} | {sum(map(len, clips)):,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
