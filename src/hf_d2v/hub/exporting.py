"""Writes a model as a stock transformers model or as ONNX, and checks that it gives the same outputs."""

import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import ModelCard, ModelCardData
from safetensors.torch import save_file
from torch import Tensor

from ..data.inputs import inputs_for
from ..data.text.vocabulary import stock_processor
from ..errors import UserError
from ..files import new_folder, require_unused
from ..models.positions import resized, sinusoids
from ..models.registry import model_classes
from .card import carry_licence, citations, language_fields
from .loading import open_model
from .tensor_names import TRANSFORMERS, translate
from .transformers_config import obstacles, their_fields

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
    if to == "transformers" and (reasons := obstacles(saved.config, head)):
        raise UserError(
            f"transformers' data2vec classes cannot compute {model}, whose {'; '.join(reasons)}. "
            "It loads as it is with trust_remote_code=True, and exports to onnx"
        )
    network = saved.load(model_classes(saved.config)[head])
    with new_folder(output_dir) as folder, torch.no_grad():
        run = _write_stock(network, head, folder) if to == "transformers" else _write_onnx(network, folder)
        # Another batch size and length than any that was traced. Padding changes the outputs of the stock audio model.
        batch = _example(network.config, 3, 1.7, padded=to == "onnx")
        expected = _main_output(network(**batch))
        gap = float((run(batch) - expected).abs().max() / expected[expected > -9e3].abs().max())  # CTC pads with -1e4
        if not gap <= TOLERANCE:
            raise UserError(f"the exported model differs from {model} by {gap:.1e}, so nothing was written")
        logger.info("The exported model agrees with the original to %.0e.", gap)
        if head == "classifier" and (seconds := getattr(saved.config, "window_seconds", None)):
            logger.warning("It hears a clip whole, so cut longer audio into the %g s that it was trained on.", seconds)
        if processor := saved.processor or inputs_for(saved.config).processor:
            stock_processor(processor).save_pretrained(folder)
        data = ModelCardData(tags=["data2vec"], **carry_licence(saved.credit, folder), **language_fields(processor))
        ModelCard(
            f"---\n{data}\n---\n\nA data2vec model, exported by hf-d2v for {to}.\n{citations(saved.credit)}"
        ).save(folder / "README.md")


def _example(config: Any, rows: int, scale: float, padded: bool) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    if config.modality == "vision":
        shape = rows, config.num_channels, config.image_size, config.image_size
        return {"pixel_values": torch.randn(shape, generator=generator)}
    if config.modality == "text":
        length = min(config.max_tokens, int(8 * scale))
        batch = {"input_ids": torch.randint(config.vocab_size, (rows, length), generator=generator)}
    else:
        length = int(scale * min(config.sampling_rate, config.window_samples // 2 if config.window_seconds else 2**31))
        batch = {"input_values": torch.randn(rows, length, generator=generator)}
    return batch | {
        "attention_mask": (torch.arange(length) < length - padded * torch.arange(rows)[:, None] * length // 4).long()
    }


def _main_output(output: Any) -> Tensor:
    return output["logits"] if "logits" in output else output["last_hidden_state"]


def _write_stock(model: Any, head: str, folder: Path) -> Any:
    config, family = model.config, f"Data2Vec{model.config.modality.title()}"
    weights = {("d2v." if head == "encoder" else "") + name: tensor for name, tensor in model.state_dict().items()}
    token = weights.pop("d2v.mask_token", torch.zeros(config.hidden_size))
    stock = getattr(transformers, f"{family}Config")(**their_fields(config, bool(token.any())))
    stock.architectures = [family + type(model).__name__.removeprefix(f"D2V{config.modality.title()}")]
    if config.modality == "vision":
        _as_stock_vision(config, weights, token)
    elif config.modality == "text":
        weights.setdefault("d2v.frontend.types.weight", torch.zeros(1, config.hidden_size))
    else:
        weights |= {"d2v.mask_token": token} if stock.mask_time_prob or stock.mask_feature_prob else {}
        if head == "classifier":
            weights.setdefault("projector.weight", torch.eye(config.hidden_size))
            weights.setdefault("projector.bias", torch.zeros(config.hidden_size))

    base, heads = TRANSFORMERS[config.modality]
    prefix = "" if head == "encoder" else f"data2vec_{config.modality}."
    pairs = [
        *((ours, prefix + theirs) for theirs, ours in base.items()),
        *((ours, theirs) for theirs, ours in heads.items()),
    ]
    tensors = {}
    for name, tensor in weights.items():
        parts = zip("qkv", tensor.chunk(3), strict=True) if ".qkv." in name else [("qkv", tensor)]
        for part, piece in parts:
            # A bias on the keys changes no attention weight, and their vision model has none.
            if not (config.modality == "vision" and part == "k" and name.endswith("bias")):
                tensors[str(translate(name.replace("qkv", part), pairs))] = piece.clone().contiguous()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    stock.save_pretrained(folder)
    loaded = getattr(transformers, stock.architectures[0]).from_pretrained(folder)
    return lambda batch: _main_output(loaded(**batch))


def _as_stock_vision(config: Any, weights: dict[str, Tensor], token: Tensor) -> None:
    """Their shapes, and tables of the size of the images."""
    grid, side, width = config.position_grid, config.image_size // config.patch_size, config.hidden_size
    name = "d2v.frontend.projection.weight"
    weights[name] = weights[name].unflatten(1, (config.num_channels, config.patch_size, config.patch_size))
    weights["d2v.encoder.class_token"] = weights["d2v.encoder.class_token"][None]
    weights |= {"d2v.mask_token": token[None, None]} if token.any() else {}
    for name, table in weights.items():
        if name.endswith("attention_bias.table"):
            weights[name] = torch.cat([resized(table[:-3], 2 * grid - 1, 2 * side - 1), table[-3:]])
    if config.absolute_positions != "none":
        name = "d2v.encoder.positions.table"
        table = resized(weights[name], grid, side) if name in weights else sinusoids(side, side, width, grid)
        weights[name] = torch.cat([torch.zeros(1, width), table])[None]


class _MainOutput(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return _main_output(self.model(**dict(zip(self.names, inputs, strict=True))))


def _write_onnx(model: Any, folder: Path) -> Any:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise UserError('exporting to ONNX needs an extra; in the clone, run pip install ".[onnx]"') from None
    batch, free = _example(model.config, 2, 1, padded=True), torch.export.Dim.DYNAMIC
    axes = {0: free} if model.config.modality == "vision" else {0: free, 1: free}
    torch.onnx.export(
        _MainOutput(model, list(batch)).eval(),
        tuple(batch.values()),
        folder / "model.onnx",
        input_names=list(batch),
        output_names=["last_hidden_state" if model.base_model is model else "logits"],
        dynamic_shapes=((axes,) * len(batch),),
        external_data=4 * model.num_parameters() > 2**31 - 2**26,  # the most that one file can hold
        verbose=False,
    )
    model.config.to_json_file(folder / "config.json")
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    return lambda batch: torch.from_numpy(session.run(None, {name: x.numpy() for name, x in batch.items()})[0])
