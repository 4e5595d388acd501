"""The training steps that `gpu.py` times: ours and the stock baseline's, at Base size, on the same batches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import arithmetic
import torch
import transformers
from race import DEVICE
from stock import Stock, stock_config, stock_pretraining
from torch import Tensor
from training_rows import example, lengths, pretraining_flops

import hf_d2v
from hf_d2v.acceleration.compilation import compiled
from hf_d2v.acceleration.devices import fast_bf16
from hf_d2v.modalities import inputs_for
from hf_d2v.models.pretraining import TokenCounts

HALF = torch.float16 if DEVICE.type == "cuda" and not fast_bf16(DEVICE) else torch.bfloat16
SIDES = ("stock", "stock, compiled", "hf-d2v, eager", "hf-d2v")
TOY = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


class Workload(NamedTuple):
    """`rows` are for a GPU of 80 GB, on which the stock step just fits. `size` is in samples or tokens."""

    recipe: str
    rows: int
    size: int
    toy: bool = False

    @property
    def is_ctc(self) -> bool:
        return self.recipe.startswith("ctc")

    def __str__(self) -> str:
        if self.is_ctc:
            return f"{self.rows} clips of mixed lengths, median {self.size / 16_000:g} s"
        units = {"speech": f"{self.size / 16_000:g} s", "vision": "224 pixels", "text": f"{self.size} tokens"}
        return f"{self.rows} x {units[self.recipe.partition('-')[0]]}"

    def config(self) -> Any:
        return hf_d2v.recipe_config(self.recipe, layerdrop=0, **(TOY if self.toy else {}))


WORKLOADS = [
    Workload("speech-v2-base", 16, 240_000),
    Workload("speech-v1-base", 32, 240_000),
    Workload("vision-v2-base", 128, 0),
    Workload("vision-v1-base", 256, 0),
    Workload("text-v2-base", 32, 512),
    Workload("text-v1-base", 96, 512),
    Workload("ctc-10h", 48, 128_000),
]


def make_batch(work: Workload) -> tuple[dict[str, Any], float]:
    """The batch, on the CPU, and the FLOP of a step on it."""
    config = work.config()
    if not work.is_ctc:
        collate = hf_d2v.D2VDataCollatorForPreTraining(config, None)
        batch = collate([example(config, work.size, seed) for seed in range(work.rows)])
        return batch, pretraining_flops(config, [batch])
    sizes = lengths(work.size, work.rows)
    pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    batch = {
        "input_values": pad([torch.randn(size) for size in sizes]),
        "attention_mask": pad([torch.ones(size, dtype=torch.long) for size in sizes]),
        "labels": pad([torch.randint(1, 30, [size // 1200]) for size in sizes], padding_value=-100),
    }
    return batch, sum(arithmetic.finetuning(config, size) for size in sizes)


def compile_by_layer(model: torch.nn.Module) -> None:
    """As ours is, and as torch advises for a short wait: each repeated layer, and the work around them."""
    torch._dynamo.config.recompile_limit = 64
    for module in model.modules():
        if type(module).__name__.endswith("Layer"):
            module.compile()
    if isinstance(model, Stock):
        model.targets, model.decode = torch.compile(model.targets), torch.compile(model.decode)


@contextmanager
def keeping_no_activations() -> Iterator[None]:
    """A step then computes nonsense in little memory, so that many processes can compile theirs at once."""

    def describe(x: Tensor) -> Any:
        is_large = x.is_floating_point() and x.numel() > 2**22
        return partial(torch.empty_strided, x.shape, x.stride(), dtype=x.dtype, device=x.device) if is_large else x

    with torch.autograd.graph.saved_tensors_hooks(describe, lambda kept: kept() if callable(kept) else kept):
        yield


class Step:
    """Forward pass, teacher, backward pass, fused AdamW and the teacher's update, in 16-bit autocast."""

    def __init__(self, work: Workload, side: str) -> None:
        config, is_ours = work.config(), side.startswith("hf-d2v")
        self.batch, self.flops = make_batch(work)
        with DEVICE:
            if work.is_ctc:
                self.model = (
                    hf_d2v.D2VAudioForCTC(config) if is_ours else transformers.Data2VecAudioForCTC(stock_config(config))
                )
                self.model.freeze_feature_encoder()
            else:
                self.model = (transformers.AutoModelForPreTraining.from_config if is_ours else stock_pretraining)(
                    config
                )
        self.model.train()
        if isinstance(self.model, Stock):
            self.model.teacher.eval()
        self.options = {}
        if is_ours and not work.is_ctc:  # as the loop does
            sizes = inputs_for(config).count_tokens(self.batch)[0]
            self.options["token_counts"] = TokenCounts.of(self.batch["bool_masked_pos"], sizes)
        if side == "stock, compiled":
            compile_by_layer(self.model)
        self.context: Callable[[], Any] = compiled if side == "hf-d2v" else nullcontext
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)

    def to(self, device: Any) -> None:
        self.model.zero_grad()
        self.model.to(device)
        self.batch = {name: tensor.to(device) for name, tensor in self.batch.items()}
        torch.cuda.empty_cache()

    def backward(self) -> None:
        with self.context():
            with torch.autocast(DEVICE.type, HALF):
                is_baseline = isinstance(self.model, Stock)
                loss = self.model(self.batch) if is_baseline else self.model(**self.batch, **self.options).loss
            loss.backward()

    def __call__(self) -> None:
        self.backward()
        self.optimizer.step()  # ours moves its teacher here
        self.optimizer.zero_grad()
        if isinstance(self.model, Stock):
            self.model.update_teacher()
