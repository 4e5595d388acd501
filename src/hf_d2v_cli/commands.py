"""What each command calls and prints. Results go to stdout, everything else to stderr."""

import json
import logging
import shlex
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

import hf_d2v
from hf_d2v.data.columns import Columns
from hf_d2v.data.loading import find_inputs
from hf_d2v.errors import UserError

from . import output

logger = logging.getLogger("hf_d2v")


def quickstart(arguments: Namespace) -> None:
    from hf_d2v.quickstart import quickstart

    result = quickstart(arguments.output_dir)
    model = shlex.quote(str(Path(arguments.output_dir, "recogniser")))
    print(f"""
WER on {result["clips"]} clips of unheard synthetic voices: {result["wer"]:.1%}
Synthetic speech is easy, so this shows that everything works, not how well it will do on real speech.

  $ hf-d2v predict --model {model} {shlex.quote(result["file"])}
  heard: {result["text"]}
  said:  {result["reference"]}

For your own data (a folder of recordings, and CSV files with the columns file_name and text):

  hf-d2v pretrain speech-v2-tiny --data recordings/ --output_dir runs/pretrained
  hf-d2v finetune ctc-tiny --model runs/pretrained --data train.csv --output_dir runs/recogniser
  hf-d2v evaluate --model runs/recogniser --data test.csv""")


def recipes(arguments: Namespace) -> None:
    if arguments.name:
        print(hf_d2v.recipes.load_recipe(arguments.name).to_yaml(), end="")
        return
    for recipe in map(hf_d2v.recipes.load_recipe, hf_d2v.recipes.names()):
        print(f"{recipe.name:<21}{recipe.task:<10}{recipe.description}")


def pretrain(arguments: Namespace) -> None:
    train = getattr(hf_d2v, arguments.command)
    train(
        arguments.recipe,
        arguments.data,
        arguments.output_dir,
        arguments.model,
        arguments.eval_data,
        **arguments.overrides,
    )


finetune = pretrain


def _score(model: str, arguments: Namespace) -> dict[str, Any]:
    predictor = hf_d2v.Predictor(model)
    options = {name: getattr(arguments, name) for name in ("split", "dataset_config", "data_dir")}
    corpus = predictor.load_corpus(arguments.data, columns=Columns.of(arguments), **options)
    return predictor.evaluate(corpus, arguments.max_skipped_fraction)


def evaluate(arguments: Namespace) -> None:
    scores = _score(arguments.model, arguments)
    print(json.dumps(scores, ensure_ascii=False) if arguments.json else output.scores(scores))


def predict(arguments: Namespace) -> None:
    predictor, failures = hf_d2v.Predictor(arguments.model), []
    origins, sources = find_inputs(arguments.inputs, predictor.config.modality, Columns.of(arguments))
    options = {name: getattr(arguments, name) for name in ("top_k", "timestamps", "threshold")}
    results = predictor.predict(sources, lambda _, error: failures.append(str(error)), **options)
    if arguments.timestamps and not arguments.json:
        print("\t".join(output.EVENT_COLUMNS))
    for i, result in results:
        name = ", ".join(" ".join(part.split("\n")) for part in origins[i].values())
        if result.get("truncated"):
            logger.warning("%s is too long for the model, and was cut.", textwrap.shorten(name, 200) or "A text")
        for values in result["events"] if arguments.timestamps else [result]:
            if arguments.json:
                print(json.dumps(origins[i] | values, ensure_ascii=False))
            elif arguments.timestamps:
                print(output.event(origins[i] | values))
            else:
                print(f"{name}\t" * ([name] != arguments.inputs) + output.result(values))
    if failures:
        raise UserError(f"could not read {'; '.join(failures)}")


def convert(arguments: Namespace) -> None:
    hf_d2v.convert(arguments.source, arguments.output_dir, arguments.tokenizer_name)
    print(arguments.output_dir)


def export(arguments: Namespace) -> None:
    hf_d2v.export(arguments.model, arguments.output_dir, arguments.to)
    print(arguments.output_dir)


def push(arguments: Namespace) -> None:
    from hf_d2v.hub.card import Evaluation, hub_dataset
    from hf_d2v.hub.publishing import check_access

    check_access(arguments.repo)
    dataset = hub_dataset(arguments.data)
    evaluation = (
        Evaluation(_score(arguments.model, arguments), dataset, arguments.split, arguments.dataset_config)
        if arguments.data
        else None
    )
    print(hf_d2v.publish(arguments.model, arguments.repo, not arguments.public, evaluation))
