"""What a GPU would run, proved on the CPU: no waiting for the device, and one graph. The last test needs a GPU."""

import pytest
import torch
import yaml
from helpers import each_family, examples, read_log, shrunk, small_model
from torch._dynamo.testing import CompileCounter
from torch.utils._python_dispatch import TorchDispatchMode

import hf_d2v
from hf_d2v.acceleration.compilation import compiled
from hf_d2v.training.loop import Loop


@pytest.fixture
def pretrain(family, speech, pictures, reviews, tmp_path):
    def run(name, **options):
        kind = family.partition("-")[0]
        data, settings = {
            "vision": (pictures, {"batch_size": 6}),
            "text": (reviews, {"batch_size": 6, "tokenizer_name": None}),
        }.get(kind, (speech, {"batch_seconds": 6, "min_seconds": 0}))
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"extends": family, **shrunk(family), **settings}))
        hf_d2v.pretrain(tmp_path / "recipe.yaml", data, tmp_path / name, max_steps=4, **options)
        return read_log(tmp_path / name)

    return run


class Waits(TorchDispatchMode):
    """Notes each operator whose value or shape the host would have to wait for."""

    def __init__(self):
        super().__init__()
        self.found, self.count = set(), 0

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        self.count += 1
        by_numbers = operator is torch.ops.aten.index.Tensor and all(
            x is None or x.dtype != torch.bool for x in args[1]
        )
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags} and not by_numbers:
            self.found.add(str(operator))
        return operator(*args, **kwargs or {})


@each_family
def test_a_step_never_waits_for_the_device(pretrain, as_on_a_gpu, monkeypatch):
    waits = Waits()

    def watched(method):
        calls = iter(range(99))

        def call(*args, **kwargs):
            if next(calls) not in (1, 2):  # the first step checks the teacher, and the last is logged
                return method(*args, **kwargs)
            with waits:
                return method(*args, **kwargs)

        return call

    monkeypatch.setattr(Loop, "_step", watched(Loop._step))
    pretrain("run", gradient_accumulation_steps=2, max_grad_norm=1, hidden_dropout=0.1, drop_path_rate=0.1)
    assert waits.count > 1000 and not waits.found


@pytest.mark.slow
@pytest.mark.parametrize("family", ["speech-v1-base", "text-v2-tiny"])
def test_mixed_lengths_compile_no_new_graph_after_warm_up(family, as_on_a_gpu):
    torch.compiler.reset()
    model, counter = small_model(family, "pretraining", hidden_dropout=0.1).train(), CompileCounter()
    collate, rows, graphs = hf_d2v.D2VDataCollatorForPreTraining(model.config), examples(model.config, 9), []
    for first, count in [(0, 5), (1, 3), (2, 7), (3, 2), (1, 4), (2, 2)]:
        with compiled(counter), torch._dynamo.error_on_graph_break(True):
            model(**collate(rows[first : first + count])).loss.backward()
        graphs.append(counter.frame_count)
    assert graphs[1] == graphs[-1] <= 14


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each_family
@pytest.mark.parametrize(
    "fast", [{}, *({name: value, "torch_compile": False} for name, value in [("bf16", 0), ("bf16", 1), ("fp16", 1)])]
)
def test_a_gpu_agrees_with_fp32_on_the_cpu(pretrain, fast):
    (expected,), (got,) = pretrain("plain", use_cpu=True, bf16=False), pretrain("fast", **fast)
    assert got["loss"] == pytest.approx(expected["loss"], rel=1e-3 if fast.get("bf16") == 0 else 0.03)
