"""Sets up fine-tuning on the stock `Trainer` from a recipe. A task supplies what is particular to its head."""

import logging
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, Trainer, TrainingArguments, set_seed

from ..data.batching import MicroBatches
from ..hub.loading import open_model
from ..models.registry import model_classes
from .callbacks import HeadFirst, Reporter, Safeguards
from .classification_task import ClassificationTask
from .ctc_task import CTCTask
from .heads import HEAD_WEIGHTS, KeptHead
from .interruption import Interruption, Shielded
from .optimization import make_optimizer, rate_factor
from .progress import Progress
from .run import Run, open_run

logger = logging.getLogger(__name__)


def finetune(
    recipe: str | Path,
    data: Any,
    output_dir: str | Path,
    model: str | Path | None = None,
    eval_data: Any = None,
    **overrides: Any,
) -> None:
    """Trains the recipe's head on `model`, or from scratch, and leaves it in `output_dir`. The same call again resumes.

    With validation data the result is the checkpoint that scores best; without, the last one.
    """
    with open_run("finetune", recipe, output_dir, model, overrides) as run:
        task = (ClassificationTask if run.recipe.head == "classifier" else CTCTask)(run, data, eval_data)
        if run.begin(task.data):
            set_seed(run.settings.seed)
            network = _network(run, task.kept_head)
            if run.settings.freeze_encoder:
                network.freeze_base_model()
            scores = _train(network, run, task)
            run.finish(network, task.processor, task.data, scores)


def _network(run: Run, kept_head: KeptHead | None) -> Any:
    config, start, model_class = run.config, run.start, model_classes(run.config)[run.recipe.head]
    if start is None:
        return model_class(config)  # random weights have nothing to protect, so the convolutions learn too
    if getattr(config, "use_shared_relative_position_bias", False) and not config.use_relative_position_bias:
        # As in BEiT, each block goes on from its own copy of the table.
        config.use_shared_relative_position_bias, config.use_relative_position_bias = False, True
        name = next(name for name in start.weights if name.removeprefix("d2v.") == "encoder.attention_bias.table")
        for layer in range(config.num_hidden_layers):
            start.weights[name.replace("encoder.", f"encoder.layers.{layer}.")] = start.weights[name].clone()
    if run.folder.checkpoint:  # whose head has its final size
        start = open_model(run.folder.checkpoint)
    elif kept_head:
        kept_head.grow(start.weights)
    may_lack = (*HEAD_WEIGHTS, "d2v.mask_token")
    network = start.load(model_class, config, may_lack, fresh=() if kept_head else HEAD_WEIGHTS)
    if run.settings.freeze_feature_encoder and config.modality == "audio":
        network.freeze_feature_encoder()
    return network


def _train(model: Any, run: Run, task: Any) -> dict[str, float]:
    """Returns the validation scores of the weights that `model` ends up with."""
    settings, hardware, folder, data, metrics = run.settings, run.hardware, run.folder, task.data, task.metrics
    accumulation, head_only = run.fit(model, data, task.collator, "Fine-tuning"), run.head_only_steps
    parts, interruption = accumulation * hardware.processes.count, Interruption(hardware.processes)
    evaluated = data.validation or data.sample
    evaluated.corpus.items.sort(key=lambda item: -item.size)
    fitting = 2 * data.step_size / parts // max(evaluated.sizes())  # with no backward pass, twice as much fits
    passed_on = {"max_steps", "max_grad_norm", "seed", "logging_steps", "eval_steps", "save_steps"}
    arguments = TrainingArguments(
        folder.path,
        **settings.model_dump(include={*passed_on, "report_to"}),
        # An item of the training set is a whole micro-batch, and the set is the whole run in order.
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        gradient_accumulation_steps=accumulation,
        per_device_eval_batch_size=int(min(16 if data.is_audio else 64, max(1, fitting))),
        remove_unused_columns=False,
        eval_strategy="steps",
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
    optimizer = make_optimizer(model, settings)
    safeguards = Safeguards(run, optimizer, interruption)
    trainer = Trainer(
        model,
        arguments,
        data_collator=Shielded(task.collator, interruption.is_open),
        train_dataset=MicroBatches(data.train, data.plan, settings.max_steps, parts, task.mixing),
        eval_dataset=data.validation or {"train": data.sample},
        processing_class=task.processor,
        compute_metrics=metrics,
        preprocess_logits_for_metrics=getattr(metrics, "best_labels", None),
        optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(settings, step))),
        callbacks=[
            HeadFirst(model.d2v, head_only),
            Reporter(Progress(folder, data, "Fine-tuning"), metrics, run),
            safeguards,
        ],
    )
    trainer.remove_callback(PrinterCallback)
    if hardware.precision != "fp16":  # `Trainer` would load an fp16 run's scaler into the one that it lacks
        trainer._load_scaler = lambda _: None
    with interruption, safeguards.during_step:
        trainer.train(resume_from_checkpoint=folder.checkpoint and str(folder.checkpoint))
    if not data.validation:
        return {}
    scored = [line for line in trainer.state.log_history if "eval_rank" in line]
    scored.sort(key=lambda line: line["eval_rank"])
    best = hardware.processes.on_main(lambda: next(x for x in scored if not folder.checkpoints.fault(x["step"])))
    model.load_state_dict(open_model(folder.checkpoints.path(best["step"])).weights)
    logger.info("Keeping step %d, which has the best validation score.", best["step"])
    return {name.removeprefix("eval_"): value for name, value in best.items()}
