"""Writes transcribed speech again with white noise, to stand for a weak acoustic model.

python benchmarks/add_noise.py test.parquet noisy/ 8
"""

import sys
from pathlib import Path

import numpy as np

import hf_d2v


def with_noise(speech: np.ndarray, decibels: float, rng: np.random.Generator) -> np.ndarray:
    return (speech + rng.normal(0, speech.std() / 10 ** (decibels / 20), len(speech))).astype(np.float32)


if __name__ == "__main__":
    import soundfile

    data, folder, decibels = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
    corpus, rng = hf_d2v.load_corpus(data, transcribed=True), np.random.default_rng(0)
    folder.mkdir()
    for clip in corpus.items:
        noisy = with_noise(hf_d2v.load_audio(corpus.input(clip)), decibels, rng)
        soundfile.write(folder / f"{clip.row:05}.wav", noisy, 16_000, "FLOAT")
        (folder / f"{clip.row:05}.txt").write_text(clip.text, encoding="utf-8")
