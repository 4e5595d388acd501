"""What each command calls and prints. Results go to stdout, everything else to stderr."""

import logging
import shlex
import textwrap
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import hf_d2v
from hf_d2v.data.columns import Columns
from hf_d2v.errors import BadInput, UserError
from hf_d2v.files import read_text
from hf_d2v.inference.arguments import find_inputs, is_typed_text
from hf_d2v.inference.subtitles import subtitles
from hf_d2v.inference.transcript import lines_of
from hf_d2v.modalities import MODALITIES

from . import output

logger = logging.getLogger("hf_d2v")

# Flags that are passed on under their own names, where they are given.
DATA_FLAGS = ("split", "dataset_config", "dataset_revision", "data_dir", "channel")
SCORING_FLAGS = ("max_skipped_fraction", "allow_training_rows", "text_case", "remove_punctuation", "language")
DECODING_FLAGS = ("lm", "num_beams", "hotwords", "lm_weight", "word_bonus")


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in names and value is not None}


def _data_options(arguments: Namespace) -> dict[str, Any]:
    return _given(arguments, *DATA_FLAGS) | {"columns": Columns.of(vars(arguments))}


def _column_flags(arguments: Namespace) -> list[str]:
    return [name for name in vars(arguments) if name.endswith("_column")]


def _refuse(arguments: Namespace, names: Iterable[str], reason: str) -> None:
    """For flags that would have no effect."""
    for name in _given(arguments, *names):
        raise UserError(f"--{name} {reason}")


def quickstart(arguments: Namespace) -> None:
    from hf_d2v.quickstart import quickstart

    result = quickstart(arguments.output_dir)
    model = shlex.quote(str(Path(arguments.output_dir, "recogniser")))
    print(f"""
WER on {result["clips"]} clips of unheard synthetic voices: {result["wer"]:.1%}
{output.scored_rows(result)}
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
    if arguments.json:
        output.print_json(found)
    else:
        print(output.findings(found))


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


def _predictor(arguments: Namespace, **options: Any) -> Any:
    options |= _given(arguments, *DECODING_FLAGS)
    return hf_d2v.Predictor(arguments.model, revision=getattr(arguments, "model_revision", None), **options)


def evaluate(arguments: Namespace) -> None:
    predictor = _predictor(arguments)
    corpus = predictor.load_corpus(arguments.data, **_data_options(arguments))
    scores = predictor.evaluate(corpus, **_given(arguments, "errors", *SCORING_FLAGS))
    if arguments.json:
        output.print_json(scores)
    else:
        print(output.scores(scores))


def predict(arguments: Namespace) -> None:
    predictor = _predictor(arguments)
    timed = arguments.timestamps or bool(arguments.format)
    _refuse_unused_by_predict(arguments, predictor, timed)
    failures: list[str] = []
    origins, sources = find_inputs(
        arguments.inputs, predictor.config.modality, Columns.of(vars(arguments)), failures.append
    )
    if arguments.format and (len(sources) > 1 or not predictor.recognises):
        raise UserError("--format writes the subtitles of one recording, and needs a recogniser")
    names = [", ".join(origin.values()) for origin in origins]

    def note_failure(position: int, error: BadInput) -> None:
        failures.append(f"{names[position]}: {error.reason}")

    options = _given(arguments, "top_k", "threshold", "n_best", "channel")
    results = predictor.predict(sources, note_failure, timestamps=timed, **options)
    columns = output.WORD_COLUMNS if predictor.recognises else output.EVENT_COLUMNS
    if timed and not (arguments.json or arguments.format):
        print(*columns, sep="\t")
    for position, result in results:
        name = names[position]
        if result.get("truncated"):
            logger.warning("%s is too long for the model, and was cut.", textwrap.shorten(name, 200) or "A text")
        if arguments.format:
            print(subtitles(result["words"], arguments.format))
        elif arguments.json:
            for values in result.get("events", [result]):
                output.print_json(origins[position] | values)
        elif timed:
            output.print_timed(name, result["words" if predictor.recognises else "events"], columns)
        else:
            for values in result.get("n_best", [result]):
                output.print_result(values, None if arguments.inputs == [name] else name)
    if failures:
        raise UserError(f"could not read {'; '.join(failures)}")


def _refuse_unused_by_predict(arguments: Namespace, predictor: Any, timed: bool) -> None:
    is_classifier = predictor.head == "classifier"
    if not is_classifier or timed:
        _refuse(arguments, ["top_k"], "is for a classifier, without --timestamps")
    if not (is_classifier and timed):
        _refuse(arguments, ["threshold"], "is for a model that classifies or tags audio, with --timestamps")
    if timed and not arguments.json:
        _refuse(arguments, ["n_best"], "goes with word times only under --json")
    if MODALITIES[predictor.config.modality].in_files:
        _refuse(arguments, _column_flags(arguments), "is for a model that takes text")


def align(arguments: Namespace) -> None:
    transcript = arguments.transcript
    if not is_typed_text(transcript):
        transcript = read_text(Path(transcript))
    words = _predictor(arguments, lm="none").align(arguments.audio, transcript, arguments.channel)
    if arguments.format:
        print(subtitles(words, arguments.format))
    elif arguments.json:
        output.print_json({"file": arguments.audio, "words": words, "lines": lines_of(words)})
    else:
        rows, columns = (lines_of(words), output.LINE_COLUMNS) if arguments.lines else (words, output.WORD_COLUMNS)
        print(*columns, sep="\t")
        output.print_timed(arguments.audio, rows, columns)


def lm(arguments: Namespace) -> None:
    options = _data_options(arguments)
    if arguments.action == "build":
        options |= _given(arguments, "order", "unit", "model")
        hf_d2v.build_lm(arguments.text, arguments.file, revision=arguments.model_revision, **options)
        print(arguments.file)
        return
    tuned = hf_d2v.tune_lm(
        arguments.model, arguments.data, **options, **_given(arguments, *DECODING_FLAGS, *SCORING_FLAGS)
    )
    if arguments.json:
        output.print_json(tuned)
        return
    summary = (
        "LM weight {alpha}, word bonus {beta}, unknown-word offset {unk_score_offset}; saved with the model\n"
        "On the clips that they were tuned on, WER goes from {greedy_wer:.2%} to {wer:.2%}, "
        "and CER from {greedy_cer:.2%} to {cer:.2%}"
    )
    print(summary.format(**tuned), output.scored_rows(tuned), sep="\n")


def report(arguments: Namespace) -> None:
    path, verdicts = hf_d2v.report(*arguments.folders, output=arguments.output)
    for folder, (level, reasons) in zip(arguments.folders, verdicts, strict=True):
        print(f"{folder}: {level}", *reasons, sep="\n  ")
    print(path)


def convert(arguments: Namespace) -> None:
    hf_d2v.convert(arguments.source, arguments.output_dir, arguments.tokenizer_name, arguments.model_revision)
    print(arguments.output_dir)


def export(arguments: Namespace) -> None:
    hf_d2v.export(arguments.model, arguments.output_dir, arguments.to, arguments.model_revision)
    print(arguments.output_dir)


def push(arguments: Namespace) -> None:
    from hf_d2v.hub.destination import check_access
    from hf_d2v.hub.evaluation import Evaluation

    private, evaluation = not arguments.public, None
    if arguments.data:
        predictor = _predictor(arguments, lm="none")  # the card's scores are those of its snippet
        corpus = predictor.load_corpus(arguments.data, **_data_options(arguments))
        check_access(arguments.repo, arguments.model, private, arguments.overwrite)
        scores = predictor.evaluate(corpus, **_given(arguments, *SCORING_FLAGS))
        logger.info("%s", output.scores(scores))
        evaluation = Evaluation.from_result(scores, arguments.dataset_config, arguments.dataset_revision)
    else:
        _refuse(arguments, [*DATA_FLAGS, *SCORING_FLAGS, *_column_flags(arguments)], "needs --data")
    print(hf_d2v.publish(arguments.model, arguments.repo, private, evaluation, arguments.overwrite))
