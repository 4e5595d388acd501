"""The whole method in a minute or so, on synthetic speech."""

import logging
from pathlib import Path
from typing import Any

from .data.audio.synthetic import write_corpus
from .data.loading import load_corpus
from .files import new_folder
from .inference.predictor import Predictor
from .tasks.commands import finetune, pretrain

logger = logging.getLogger(__name__)


def quickstart(output_dir: str | Path) -> dict[str, Any]:
    """Pretrains, fine-tunes and scores. Returns the scores on unheard voices, with one of their transcripts."""
    root = Path(output_dir)
    data = root / "synthetic-speech"
    logger.info("The speech here is synthetic: a made-up language of 12 words, in 16 voices.")
    if not data.exists():
        with new_folder(data) as folder:
            write_corpus(folder / "train", range(12), clips_each=30)
            write_corpus(folder / "test", range(12, 16), clips_each=15)

    pretrain("speech-v2-tiny", data / "train", root / "pretrained", max_steps=200)
    finetune("ctc-tiny", data / "train", root / "recogniser", model=root / "pretrained", max_steps=500)

    predictor, test = Predictor(root / "recogniser"), load_corpus(data / "test", transcribed=True)
    clip = test.items[0]
    example = {"file": test.input(clip), "reference": clip.text, **predictor(test.input(clip))}
    return predictor.evaluate(test) | example
