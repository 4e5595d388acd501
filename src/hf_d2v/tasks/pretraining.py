"""data2vec pretraining: the student predicts its teacher's view of what was masked."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..data.batching.collators import D2VDataCollatorForPreTraining
from ..errors import UserError
from ..hub.loading import open_model
from ..models.pretraining import D2VForPreTraining, D2VPreTrainingOutput, TokenCounts
from ..models.registry import model_classes
from ..models.teacher import ema_rate
from ..training.run import Run
from ..training.task import Batch, Health, Scores, Task
from .health import SYMPTOMS, HealthMonitor, moments
from .masked_example import masked_example
from .unlabelled_data import read


class PretrainingTask(Task):
    """Its scores are the validation loss and the probe's, and it stops a run whose targets collapse."""

    title = "Pretraining"

    def __init__(self, run: Run, data: Any, eval_data: Any) -> None:
        if not run.config.is_transformer:
            raise UserError("a crnn is not pretrained; train it from scratch with `hf-d2v finetune`")
        self.run = run
        self.data = read(run, data, eval_data)
        self.processor = self.data.inputs.processor
        self.collator = D2VDataCollatorForPreTraining(run.config, max_seconds=None)
        self.probe = None
        if run.settings.probe_data:
            from .probe import Probe  # it needs the metrics' libraries, which pretraining otherwise does not

            self.probe = Probe(self.data.inputs, run.settings)
        self.evaluated = self.data.validation
        self.evaluates = self.evaluated is not None or self.probe is not None
        self._moments: list[Tensor] = []  # of the predictions and targets of the observed micro-batches

    def build_model(self) -> PreTrainedModel:
        run, config = self.run, self.run.config
        model_class = model_classes(config)["pretraining"]
        if run.folder.checkpoint:
            model = open_model(run.folder.checkpoint).load(model_class, config)
        elif run.start:
            # The teacher starts again as a copy of the student, and its decay schedule with the rate's.
            model = run.start.load(model_class, config, may_lack=("predictor.", "d2v.mask_token"), fresh=("teacher.",))
        else:
            model = model_class(config)
        run.modality.freeze_for_pretraining(model)
        model.teacher.follows_optimizer = False  # `after_step` moves it
        return model

    def before_training(self, model: D2VForPreTraining) -> None:
        settings, folder = self.run.settings, self.run.folder
        self.monitor = HealthMonitor(settings, self.data.sample)
        folder.keep_findings(masked_example(self.data.sample, self.collator))
        folder.update_record(minima={name: getattr(settings, f"min_{name}") for name in SYMPTOMS})
        if self.probe:
            folder.describe_scores("probe", self.probe.scored_rows)
        if self.probe and not folder.step:
            with self.run.hardware.autocast():
                folder.update_record(probe_at_start=self.probe(model.eval().d2v))

    def prepare(self, batch: Batch) -> Batch:
        counts = TokenCounts.of(batch["bool_masked_pos"], self.data.inputs.count_tokens(batch)[0])
        return {name: value for name, value in batch.items() if name != "labels"} | {"token_counts": counts}

    def observe(self, output: D2VPreTrainingOutput) -> None:
        self._moments.append(moments(output["predictions"], output["targets"]))

    def after_step(self, model: D2VForPreTraining, skipped: Tensor) -> None:
        model.teacher.move(model.d2v, skipped)

    def check(self, model: D2VForPreTraining, step: int) -> Health:
        own = torch.stack(self._moments).sum(0).cpu()
        summed = torch.stack(self.run.hardware.processes.gather(own)).sum(0)
        self._moments = []
        spreads = self.monitor.measure(model, summed)
        is_healthy = all(spread >= getattr(self.run.settings, f"min_{name}") for name, spread in spreads.items())
        return Health(spreads, is_healthy, self.monitor.diagnose(step, spreads))

    def score(self, model: D2VForPreTraining, step: int, results: list[Any]) -> Scores:
        return Scores(self.probe(model.d2v) if self.probe else {})

    def describe_step(self, model: D2VForPreTraining, batches: list[Batch]) -> dict[str, float]:
        # An empty micro-batch of images holds a blank one, with no attention mask to say so. Nothing in it is masked.
        real = [batch for batch in batches if "attention_mask" in batch or batch["token_counts"].masked]
        total = self.run.hardware.processes.all_reduce_sum
        masked = total(sum(batch["token_counts"].masked for batch in real))
        tokens = total(sum(batch["token_counts"].valid for batch in real)) * model.config.num_views
        decay = 1 - float(ema_rate(model.config, model.teacher.num_updates.double()))
        return {"masked_share": masked / max(1, tokens), "ema_decay": decay}
