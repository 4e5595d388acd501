"""Sets up CTC fine-tuning on the stock `Trainer` from a recipe."""

import logging
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed

from ..data.batching import MicroBatches
from ..data.collators import D2VDataCollatorForCTC
from ..data.corpus import Clip
from ..data.vocabulary import Alphabet, TextRules, build_processor, frames_needed
from ..hub.loading import fingerprint, is_ctc, load_config, load_model, load_processor
from ..models.configuration import D2VAudioConfig
from ..models.modeling_audio import D2VAudioForCTC
from ..recipes import load_recipe, scratch_config
from ..recipes.settings import FinetuneSettings
from .ctc_monitor import CTCMetrics, Reporter
from .hardware import Hardware
from .optimization import make_optimizer, rate_factor
from .progress import Progress, check_trackers
from .run_data import RunData
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


def finetune(
    recipe: str | Path,
    data: Any,
    output_dir: str | Path,
    model: str | Path | None = None,
    eval_data: Any = None,
    **overrides: Any,
) -> None:
    """Trains a recogniser from `model`, or from scratch, and leaves it in `output_dir`. The same call again resumes.

    With validation data the result is the checkpoint with the lowest WER; without, the last one.
    """
    loaded = load_recipe(recipe, "finetune", **overrides)
    settings = loaded.settings
    check_trackers(settings.report_to)
    hardware = Hardware(settings)
    folder = RunFolder(output_dir, settings)
    start = load_config(model) if model else scratch_config(loaded)
    config = loaded.config_to_go_on(start) if model and start else loaded.config(start)

    inherited = load_processor(model, start) if model and start and is_ctc(start) else None
    chosen = {name: getattr(settings, name) for name in asdict(TextRules()).keys() & settings.model_fields_set}
    rules = replace(TextRules.of(inherited.tokenizer) if inherited else TextRules(), **chosen)
    fault = partial(_fault, config, rules, settings.max_seconds)
    run_data = RunData(data, eval_data, settings, folder.path, config.sampling_rate, transcribed=True, fault=fault)
    run_data.train.min_samples = partial(_samples_needed, config, rules)
    processor = _processor(inherited, [clip.text for clip in run_data.train.corpus.clips], config, rules)
    folder.identify(config, task="finetune", start=model and fingerprint(model), **run_data.identity())

    set_seed(settings.seed)
    if processor is not inherited:
        config.vocab_size, config.pad_token_id = len(processor.tokenizer), processor.tokenizer.pad_token_id
    network = load_model(D2VAudioForCTC, model, config, may_lack=("lm_head.",)) if model else D2VAudioForCTC(config)
    if processor is not inherited:
        torch.nn.init.xavier_uniform_(network.lm_head.weight)
        torch.nn.init.zeros_(network.lm_head.bias)
    # Random weights have nothing to protect, so from scratch nothing is ever frozen.
    if model and settings.freeze_feature_encoder:
        network.freeze_feature_encoder()

    with folder.claim():
        if not folder.finished:
            head_only = settings.head_only_steps if model else 0
            best = _train(network, processor, settings, run_data, folder, hardware, head_only)
            facts = {"Recipe": loaded.name, "Steps": settings.max_steps, "Transcribed audio": run_data}
            facts |= {"Seed": settings.seed, "Encoder": "pretrained" if model else "trained from scratch"}
            folder.finish(network, processor, facts | ({} if best is None else {"Validation WER": f"{best:.1%}"}))


def _fault(config: D2VAudioConfig, rules: TextRules, max_seconds: float, clip: Clip) -> str | None:
    if clip.seconds > max_seconds:
        return f"longer than --max_seconds {max_seconds:g}"
    if config.num_frames(round(clip.seconds * config.sampling_rate)) < frames_needed(rules(clip.text)):
        return "too short to spell its transcript"
    return None


def _samples_needed(config: D2VAudioConfig, rules: TextRules, clip: Clip) -> int:
    return frames_needed(rules(clip.text)) * config.inputs_to_logits_ratio + config.receptive_field


def _processor(inherited: Any, texts: list[str], config: D2VAudioConfig, rules: TextRules) -> Any:
    """The starting model's own processor if it can spell the new transcripts, so that its head is kept."""
    if inherited:
        alphabet = Alphabet(inherited.tokenizer)
        if alphabet.rules == rules and not any(alphabet.unknown in alphabet.encode(text) for text in texts):
            return inherited
        logger.warning("The starting model has other characters or text rules, so its head is replaced.")
    return build_processor(texts, config.sampling_rate, **asdict(rules))


class HeadFirst(TrainerCallback):
    """Keeps the encoder still, and out of the backward pass, until the new head has learned something."""

    def __init__(self, encoder: torch.nn.Module, steps: int) -> None:
        self.weights, self.steps = [weight for weight in encoder.parameters() if weight.requires_grad], steps

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        for weight in self.weights:
            weight.requires_grad = state.global_step >= self.steps


def _train(
    model: Any,
    processor: Any,
    settings: FinetuneSettings,
    data: RunData,
    folder: RunFolder,
    hardware: Hardware,
    head_only: int,
) -> float | None:
    """Returns the validation WER of the weights that `model` ends up with."""
    accumulation = hardware.accumulation(model.config, data.plan)
    parts = accumulation * hardware.processes
    logger.info(
        "Fine-tuning on %s, on %s: %.0f s a step, in %d micro-batches.", data, hardware, data.plan.step_seconds, parts
    )
    if head_only >= settings.max_steps:
        logger.warning("Only the head will learn: --head_only_steps %d covers the whole run.", head_only)
    evaluated = data.validation or data.sample
    evaluated.corpus.clips.sort(key=lambda clip: -clip.seconds)
    fitting = hardware.micro_batch_seconds(model.config, data.plan, 1) // evaluated.corpus.clips[0].seconds
    passed_on = {"max_steps", "max_grad_norm", "seed", "logging_steps", "save_steps", "save_total_limit", "report_to"}
    arguments = TrainingArguments(
        folder.path,
        **settings.model_dump(include=passed_on),
        # An item of the training set is a whole micro-batch, and the set is the whole run in order.
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        gradient_accumulation_steps=accumulation,
        per_device_eval_batch_size=int(min(16, max(1, fitting))),
        remove_unused_columns=False,
        eval_strategy="steps",
        eval_steps=settings.eval_steps or settings.save_steps,
        metric_for_best_model="rank" if data.validation else None,
        greater_is_better=False,
        use_cpu=hardware.on_cpu,
        bf16=hardware.precision == "bf16",
        fp16=hardware.precision == "fp16",
        dataloader_num_workers=hardware.workers,
        dataloader_pin_memory=not hardware.on_cpu,
        ddp_find_unused_parameters=head_only > 0,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
    )
    arguments._n_gpu = min(1, arguments.n_gpu)  # several GPUs mean several processes, never `DataParallel`
    hardware.prepare(model)
    optimizer, metrics = make_optimizer(model, settings), CTCMetrics(processor)
    trainer = Trainer(
        model,
        arguments,
        data_collator=D2VDataCollatorForCTC(processor),
        train_dataset=MicroBatches(data.train, data.plan, settings.max_steps, parts),
        eval_dataset=data.validation or {"train": data.sample},
        processing_class=processor,
        compute_metrics=metrics,
        preprocess_logits_for_metrics=metrics.best_labels,
        optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(settings, step))),
        callbacks=[HeadFirst(model.d2v, head_only), Reporter(Progress(folder, data, "Fine-tuning"), metrics)],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=folder.checkpoint and str(folder.checkpoint))
    if not data.validation:
        return None
    hardware.state.wait_for_everyone()
    best = folder.path / f"checkpoint-{trainer.state.best_global_step}"
    model.load_state_dict(load_model(D2VAudioForCTC, best, model.config).state_dict())
    logger.info("Keeping step %d, which has the lowest validation WER.", trainer.state.best_global_step)
    scores = {line["step"]: line["eval_wer"] for line in trainer.state.log_history if "eval_wer" in line}
    return scores[trainer.state.best_global_step]
