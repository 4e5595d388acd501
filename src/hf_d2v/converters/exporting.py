"""Writes one of our models as a stock transformers model or as ONNX."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from ..errors import UserError
from ..models.configuration import D2VConfig
from .registry import exporter_for
from .tensor_names import Tensors

Exported: TypeAlias = Callable[[Tensors], Tensor]  # runs what was written on a batch, and gives its main output
_MAX_ONNX_FILE_BYTES = 2**31 - 2**26


def obstacles(config: D2VConfig, head: str) -> list[str]:
    """What a model has that transformers' own classes cannot compute, in words."""
    needed = exporter_for(config).needed_fields(config, head)
    return [
        f"{name} is {getattr(config, name)}, not {value}"
        for name, value in needed.items()
        if getattr(config, name) != value
    ]


def write_transformers(model: PreTrainedModel, head: str, folder: Path) -> Exported:
    """Writes the config and weights of the stock class that computes the same as `model`."""
    exporter = exporter_for(model.config)
    tensors = model.state_dict(prefix="d2v." if head == "encoder" else "")
    has_mask_token = "d2v.mask_token" in tensors and bool(tensors["d2v.mask_token"].any())
    if not has_mask_token:  # one of zeros stands for a source that had none
        tensors.pop("d2v.mask_token", None)
    stock_tensors = exporter.stock_tensors(tensors, model.config, head)
    # safetensors refuses views of one tensor, which the parts of a `qkv` are.
    copies = {name: tensor.clone().contiguous() for name, tensor in stock_tensors.items()}
    save_file(copies, folder / "model.safetensors", {"format": "pt"})

    stock_class = getattr(transformers, exporter.stock_classes[head])
    stock_config = stock_class.config_class(**exporter.stock_fields(model.config, has_mask_token))
    stock_config.architectures = [stock_class.__name__]
    stock_config.save_pretrained(folder)
    loaded = stock_class.from_pretrained(folder)
    return lambda batch: main_output(loaded(**batch))


def write_onnx(model: PreTrainedModel, folder: Path) -> Exported:
    """Writes `model.onnx`, for any batch size and length, and the config."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise UserError('exporting to ONNX needs an extra; in the clone, run pip install ".[onnx]"') from None
    example = example_batch(model.config, rows=2, length_scale=1, padded=True)
    free_axes = [0] if model.config.modality == "vision" else [0, 1]
    shape = dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)
    torch.onnx.export(
        _WithPositionalInputs(model, list(example)).eval(),
        tuple(example.values()),
        folder / "model.onnx",
        input_names=list(example),
        output_names=["last_hidden_state" if model.base_model is model else "logits"],
        dynamic_shapes=((shape,) * len(example),),
        external_data=4 * model.num_parameters() > _MAX_ONNX_FILE_BYTES,
        verbose=False,
    )
    model.config.to_json_file(folder / "config.json")
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])

    def run(batch: Tensors) -> Tensor:
        (output,) = session.run(None, {name: tensor.numpy() for name, tensor in batch.items()})
        return torch.from_numpy(output)

    return run


class _WithPositionalInputs(torch.nn.Module):
    """A model as ONNX needs it: tensors in by position, and one tensor out."""

    def __init__(self, model: PreTrainedModel, input_names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, *inputs: Tensor) -> Tensor:
        return main_output(self.model(**dict(zip(self.input_names, inputs, strict=True))))


def main_output(output: ModelOutput) -> Tensor:
    return output["logits"] if "logits" in output else output["last_hidden_state"]


def example_batch(config: D2VConfig, rows: int, length_scale: float, padded: bool) -> Tensors:
    """Random inputs, always the same. At a `length_scale` of 1 a row has 8 tokens, or a second of audio at most."""
    generator = torch.Generator().manual_seed(0)
    if config.modality == "vision":
        shape = rows, config.num_channels, config.image_size, config.image_size
        return {"pixel_values": torch.randn(shape, generator=generator)}
    if config.modality == "text":
        length = min(config.max_tokens, int(8 * length_scale))
        batch = {"input_ids": torch.randint(config.vocab_size, (rows, length), generator=generator)}
    else:
        samples = config.sampling_rate
        if config.window_seconds:  # stay within one window
            samples = min(samples, config.window_samples // 2)
        length = int(length_scale * samples)
        batch = {"input_values": torch.randn(rows, length, generator=generator)}
    lengths = torch.full((rows, 1), length)
    if padded:  # each row is shorter than the last by a quarter of the first
        lengths -= torch.arange(rows)[:, None] * length // 4
    return batch | {"attention_mask": (torch.arange(length) < lengths).long()}
