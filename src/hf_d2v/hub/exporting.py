"""Writes a model as a stock transformers model or as ONNX, and checks that it gives the same outputs."""

import logging
from pathlib import Path

import torch
from huggingface_hub import ModelCard, ModelCardData
from transformers import PreTrainedModel

from ..converters.exporting import Exported, example_batch, main_output, obstacles, write_onnx, write_transformers
from ..data.text.vocabulary import stock_processor
from ..errors import UserError
from ..files import new_folder, require_unused
from ..modalities import inputs_for
from ..models.registry import model_classes
from .card import carry_licence, citations, language_fields
from .loading import open_model
from .saved import SavedModel

logger = logging.getLogger(__name__)
TOLERANCE = 1e-3  # of the largest output


def export(model: str | Path, output_dir: str | Path, to: str, revision: str | None = None) -> None:
    """Writes `model` in another form. A pretraining model leaves as its encoder.

    Args:
        model: A model folder, a checkpoint file or a Hub model.
        output_dir: A new or empty folder.
        to: `transformers` or `onnx`.
        revision: The branch, tag or commit of a Hub model.
    """
    if to not in ("transformers", "onnx"):
        raise UserError(f"cannot export to {to}; choose transformers or onnx")
    output_dir = Path(output_dir).expanduser()
    require_unused(output_dir)
    saved = open_model(model, revision)
    head = "encoder" if saved.head == "pretraining" else saved.head
    if head == "seq2seq":
        raise UserError(
            f"{model} decodes by a search, which neither form can hold; it loads with trust_remote_code=True"
        )
    reasons = obstacles(saved.config, head) if to == "transformers" else []
    if reasons:
        raise UserError(
            f"transformers' data2vec classes cannot compute {model}, whose {'; '.join(reasons)}. "
            "It loads as it is with trust_remote_code=True, and exports to onnx"
        )
    network = saved.load(model_classes(saved.config)[head])
    with new_folder(output_dir) as folder, torch.no_grad():
        exported = write_transformers(network, head, folder) if to == "transformers" else write_onnx(network, folder)
        # Padding changes the outputs of the stock audio model.
        gap = _relative_gap(network, exported, padded=to == "onnx")
        if not gap <= TOLERANCE:  # NaN fails too
            raise UserError(f"the exported model differs from {model} by {gap:.1e}, so nothing was written")
        logger.info("The exported model agrees with the original to %.0e.", gap)
        seconds = saved.config.to_dict().get("window_seconds")
        if head == "classifier" and seconds:
            logger.warning("It hears a clip whole, so cut longer audio into the %g s that it was trained on.", seconds)
        _save_processor_and_card(saved, folder, to)


def _relative_gap(network: PreTrainedModel, exported: Exported, padded: bool) -> float:
    """The largest difference between the two models' outputs, as a share of the largest output."""
    batch = example_batch(network.config, rows=3, length_scale=1.7, padded=padded)  # not the sizes that were traced
    expected = main_output(network(**batch))
    largest = expected[expected > -9e3].abs().max()  # CTC pads its logits with -1e4
    return float((exported(batch) - expected).abs().max() / largest)


def _save_processor_and_card(saved: SavedModel, folder: Path, to: str) -> None:
    processor = saved.processor or inputs_for(saved.config).processor
    if processor:
        stock_processor(processor).save_pretrained(folder)
    metadata = ModelCardData(tags=["data2vec"], **carry_licence(saved.credit, folder), **language_fields(processor))
    text = f"A data2vec model, exported by hf-d2v for {to}.\n{citations(saved.credit)}"
    ModelCard(f"---\n{metadata}\n---\n\n{text}").save(folder / "README.md")
