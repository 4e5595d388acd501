"""A small made-up spoken language, so that the quickstart needs no download."""

import csv
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000
WORDS = ["ma", "no", "sui", "kala", "temi", "losu", "nika", "sote", "mune", "ika", "oli", "etu"]
# The resonances of each sound in Hz, and whether the voice or a hiss excites them.
SOUNDS = {
    "a": ((750, 1250, 2600), True),
    "e": ((480, 1900, 2600), True),
    "i": ((280, 2350, 3100), True),
    "o": ((480, 850, 2500), True),
    "u": ((300, 700, 2300), True),
    "m": ((250, 1100), True),
    "n": ((250, 1700), True),
    "l": ((360, 1350, 3000), True),
    "s": ((5500, 6500), False),
    "t": ((3400, 4000), False),
    "k": ((1600, 2000), False),
}


def speak(text: str, voice: int, rng: np.random.Generator) -> np.ndarray:
    """A voice is a pitch, a size of vocal tract and a pace."""
    pitch, tract, pace = np.random.default_rng(voice).uniform([90, 0.9, 0.85], [240, 1.12, 1.15])
    pieces = []
    for letter in f" {text} ":
        size = int(RATE * 0.11 * pace * rng.uniform(0.8, 1.2))
        piece = np.zeros(size)
        if letter != " ":
            resonances, voiced = SOUNDS[letter]
            pulses = np.diff(np.floor(np.arange(size + 1) * pitch * rng.uniform(0.92, 1.08) / RATE))
            hertz = np.fft.rfftfreq(size, 1 / RATE)
            gain = sum(1 / (1 + ((hertz - tract * centre) / (60 + centre / 25)) ** 2) for centre in resonances)
            piece = np.fft.irfft(np.fft.rfft(pulses if voiced else rng.normal(size=size)) * gain, size)
            piece *= np.hanning(size) ** 0.5 / piece.std() * (0.1 if letter in "aeiou" else 0.04)
        pieces.append(piece)
    samples = np.concatenate(pieces)
    return samples + rng.normal(scale=0.003, size=len(samples))


def write_corpus(folder: Path, voices: range, clips_each: int) -> Path:
    """WAV files and a `metadata.csv`, laid out as a user's own folder would be."""
    folder.mkdir(parents=True)
    with (folder / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["file_name", "text", "speaker"])
        for voice in voices:
            for number in range(clips_each):
                rng = np.random.default_rng([voice, number])
                text, name = " ".join(rng.choice(WORDS, rng.integers(2, 5))), f"voice{voice}_{number}.wav"
                soundfile.write(folder / name, speak(text, voice, rng), RATE)
                table.writerow([name, text, f"voice{voice}"])
    return folder
