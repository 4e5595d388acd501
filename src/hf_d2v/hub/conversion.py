"""Turns another project's checkpoint into a model folder, without that project's code."""

import logging
import shutil
from pathlib import Path

from ..converters.processors import fallback_tokenizer, named_tokenizer
from ..files import new_folder, require_unused
from ..modalities import inputs_for
from .card import CardFacts, save_with_card
from .language_model_files import language_model_files
from .loading import open_model
from .saved import SavedModel
from .stored import LM_FOLDER

logger = logging.getLogger(__name__)


def convert(
    source: str | Path, output_dir: str | Path, tokenizer_name: str | None = None, revision: str | None = None
) -> None:
    """Writes `source` to `output_dir` as an hf-d2v model.

    Args:
        source: A checkpoint file, a model folder or a Hub model.
        output_dir: A new or empty folder.
        tokenizer_name: The tokenizer of a text model that has none.
        revision: The branch, tag or commit of a Hub model.
    """
    output_dir = Path(output_dir).expanduser()
    require_unused(output_dir)
    saved = open_model(source, revision)
    if tokenizer_name:
        saved.processor = named_tokenizer(tokenizer_name, saved.config, source)
    elif saved.processor is None:
        saved.processor = fallback_tokenizer(saved.config)
    with new_folder(output_dir) as folder:
        save_converted(saved, folder, output_dir.resolve().name)


def save_converted(saved: SavedModel, folder: Path, name: str) -> None:
    """Saves an opened model in today's format, with a card that calls it `name`."""
    processor = saved.processor or inputs_for(saved.config).processor
    save_with_card(saved.load(), processor, folder, name, CardFacts(saved.facts, saved.credit))
    language_model = saved.stored.language_model() if saved.head == "ctc" else None
    if language_model:
        _copy_language_model(language_model, folder / LM_FOLDER)


def _copy_language_model(source: Path, target: Path) -> None:
    files = language_model_files(source)
    target.mkdir()
    for path in files:
        shutil.copyfile(path, target / path.name)
    if others := sorted(path.name for path in source.glob("[!.]*") if path not in files):
        logger.info("Left out, as no part of the language model: %s.", ", ".join(others))
