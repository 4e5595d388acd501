"""What each command calls and prints. Results go to stdout, everything else to stderr."""

import json
import logging
import os
import re
import shlex
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

import hf_d2v
from hf_d2v.data.columns import Columns
from hf_d2v.errors import UserError
from hf_d2v.files import read_text
from hf_d2v.inference.arguments import find_inputs
from hf_d2v.inference.subtitles import subtitles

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


def check(arguments: Namespace) -> None:
    found = hf_d2v.check_data(arguments.data, arguments.modality, **_data_options(arguments))
    print(json.dumps(found, ensure_ascii=False) if arguments.json else output.findings(found))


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


def _predictor(arguments: Namespace) -> Any:
    names = ("lm", "num_beams", "hotwords", "lm_weight", "word_bonus")
    return hf_d2v.Predictor(
        arguments.model, **{name: value for name, value in vars(arguments).items() if name in names}
    )


def _data_options(arguments: Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name, None) for name in ("split", "dataset_config", "data_dir")}
    return options | {"columns": Columns.of(arguments)}


def _score(arguments: Namespace) -> dict[str, Any]:
    predictor = _predictor(arguments)
    corpus = predictor.load_corpus(arguments.data, **_data_options(arguments))
    return predictor.evaluate(corpus, arguments.max_skipped_fraction, getattr(arguments, "errors", None))


def evaluate(arguments: Namespace) -> None:
    scores = _score(arguments)
    print(json.dumps(scores, ensure_ascii=False) if arguments.json else output.scores(scores))


def predict(arguments: Namespace) -> None:
    predictor, failures = _predictor(arguments), []
    origins, sources = find_inputs(arguments.inputs, predictor.config.modality, Columns.of(arguments))
    if arguments.format and (len(sources) > 1 or not predictor.recognises):
        raise UserError("--format writes the subtitles of one recording, and needs a recogniser")
    timed = arguments.timestamps or bool(arguments.format)
    options = {name: getattr(arguments, name) for name in ("top_k", "threshold", "n_best")}
    results = predictor.predict(sources, lambda _, error: failures.append(str(error)), timestamps=timed, **options)
    if timed and not (arguments.json or arguments.format):
        print("\t".join(output.WORD_COLUMNS if predictor.recognises else output.EVENT_COLUMNS))
    for i, result in results:
        name = ", ".join(" ".join(part.split("\n")) for part in origins[i].values())
        if result.get("truncated"):
            logger.warning("%s is too long for the model, and was cut.", textwrap.shorten(name, 200) or "A text")
        if arguments.format:
            print(subtitles(result["words"], arguments.format))
        elif arguments.json:
            output.print_json(origins[i] | values for values in result.get("events", [result]))
        elif timed:
            output.print_rows(origins[i] | values for values in result.get("events", result.get("words")))
        else:
            for values in result.get("n_best", [result]):
                print(f"{name}\t" * ([name] != arguments.inputs) + output.result(values))
    if failures:
        raise UserError(f"could not read {'; '.join(failures)}")


def align(arguments: Namespace) -> None:
    is_file = os.path.isfile(arguments.transcript) or re.fullmatch(r"\S+\.\w{1,4}", arguments.transcript)
    transcript = read_text(Path(arguments.transcript)) if is_file else arguments.transcript
    words = hf_d2v.Predictor(arguments.model, "none").align(arguments.audio, transcript)
    if arguments.format:
        print(subtitles(words, arguments.format))
    elif arguments.json:
        output.print_json([{"file": arguments.audio, "words": words}])
    else:
        print("\t".join(output.WORD_COLUMNS))
        output.print_rows({"file": arguments.audio} | word for word in words)


def lm(arguments: Namespace) -> None:
    options = _data_options(arguments)
    if arguments.action == "build":
        hf_d2v.build_lm(arguments.text, arguments.file, arguments.order, arguments.unit, arguments.model, **options)
        print(arguments.file)
        return
    tuned = hf_d2v.tune_lm(arguments.model, arguments.data, arguments.lm, arguments.num_beams, **options)
    summary = (
        "LM weight {alpha}, word bonus {beta}, unknown-word offset {unk_score_offset}; saved with the model\n"
        "On {clips} clips, WER goes from {greedy_wer:.2%} to {wer:.2%}, and CER from {greedy_cer:.2%} to {cer:.2%}"
    )
    print(json.dumps(tuned) if arguments.json else summary.format(**tuned))


def report(arguments: Namespace) -> None:
    path, verdicts = hf_d2v.report(*arguments.folders, output=arguments.output)
    for folder, (level, reasons) in zip(arguments.folders, verdicts, strict=True):
        print(f"{folder}: {level}", *reasons, sep="\n  ")
    print(path)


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
    arguments.lm = "none"  # the card's scores are those of its snippet
    dataset = hub_dataset(arguments.data)
    evaluation = (
        Evaluation(_score(arguments), dataset, arguments.split, arguments.dataset_config) if arguments.data else None
    )
    print(hf_d2v.publish(arguments.model, arguments.repo, not arguments.public, evaluation))
