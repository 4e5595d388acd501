"""What `Trainer` measures and records while it fine-tunes a recogniser."""

import logging
from typing import Any

from torch import Tensor
from transformers import TrainerCallback

from ..data.vocabulary import Alphabet
from ..errors import RunStopped
from ..metrics.edits import error_rates
from .progress import Progress

logger = logging.getLogger(__name__)


class CTCMetrics:
    """`Trainer`'s `compute_metrics`: WER, CER, and the share of frames that are blank.

    Give `Trainer` `best_labels` as `preprocess_logits_for_metrics`, so that it does not keep every logit.
    """

    def __init__(self, processor: Any) -> None:
        self.alphabet, self.blank = Alphabet(processor.tokenizer), processor.tokenizer.pad_token_id
        # Of the latest evaluation: a few transcripts, and whether all of them were empty.
        self.samples: list[dict[str, str]] = []
        self.silent = False

    @staticmethod
    def best_labels(logits: Tensor, labels: Tensor) -> Tensor:
        # Padded frames are blank with a logit of exactly 0 and -1e4 elsewhere.
        return logits.argmax(-1).masked_fill(logits.amin(-1) < -9e3, -100)

    def __call__(self, evaluation: Any) -> dict[str, float]:
        frames = evaluation.predictions.argmax(-1) if evaluation.predictions.ndim == 3 else evaluation.predictions
        predictions = [self.alphabet.decode(row) for row in frames.tolist()]
        references = [self.alphabet.spell(row) for row in evaluation.label_ids.tolist()]
        self.samples = [{"reference": r, "prediction": p} for r, p in zip(references[:3], predictions, strict=False)]
        self.silent = not any(predictions)
        blank_share = float((frames == self.blank).sum() / max(1, (frames >= 0).sum()))
        rates = error_rates(predictions, references)
        # To choose a checkpoint by. CER breaks ties: in a script without spaces, WER stays at 1 for a long time.
        rank = min(rates["wer"], 1) + 1e-6 * rates["cer"]
        return rates | {"blank_share": blank_share, "rank": rank}


class Reporter(TrainerCallback):
    """Writes `Trainer`'s logs to `log.jsonl`, one line a step, and reports a model that stays silent."""

    def __init__(self, progress: Progress, metrics: CTCMetrics) -> None:
        self.progress, self.metrics = progress, metrics
        self.pending: dict[str, Any] = {}
        self.evaluating = False
        self.silent_evaluations = 0

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        state.compute_steps(args, state.max_steps)  # a resumed `Trainer` would keep its old intervals

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.progress.step()
        if state.global_step == state.max_steps:
            control.should_evaluate = control.should_save = True
        # The best checkpoint can be kept only if each score has its checkpoint.
        control.should_save |= control.should_evaluate
        control.should_log |= control.should_evaluate
        # Before any save, so that broken weights never replace a sound checkpoint.
        if (control.should_log or control.should_save) and not all(w.isfinite().all() for w in model.parameters()):
            raise RunStopped(
                f"the weights are not finite at step {state.global_step}; start again with a lower --learning_rate"
            )
        self.evaluating = control.should_evaluate

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            self.pending = dict(logs)
            if not self.evaluating:
                self.progress.log(state.global_step, self.pending)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        scores = {
            name: value for name, value in metrics.items() if not name.endswith(("runtime", "per_second", "rank"))
        }
        self.progress.log(state.global_step, self.pending | scores | {"samples": self.metrics.samples})
        named = {name.rpartition("_")[2]: value for name, value in scores.items()}
        clips = "training" if "eval_train_wer" in scores else "validation"
        message = "Step %d, %s clips: WER %.1f%%, CER %.1f%%; %r for %r"
        sample = self.metrics.samples[0]
        logger.info(
            message,
            state.global_step,
            clips,
            100 * named["wer"],
            100 * named["cer"],
            sample["prediction"],
            sample["reference"],
        )

        self.silent_evaluations = self.silent_evaluations + 1 if self.metrics.silent else 0
        if self.silent_evaluations >= 3 or (self.silent_evaluations and state.global_step == state.max_steps):
            logger.warning(
                "The model still writes only blanks at step %d. CTC starts that way; if it lasts, train for more "
                "--max_steps, change --learning_rate or lower --mask_time_prob.",
                state.global_step,
            )

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.progress.bar.close()
