"""What each command calls and prints. Results go to stdout, everything else to stderr."""

import json
import shlex
from argparse import Namespace
from pathlib import Path

import hf_d2v
from hf_d2v.data import audio
from hf_d2v.data.manifests import Columns
from hf_d2v.data.sources import find_files
from hf_d2v.errors import UserError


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
        print(f"{recipe.name:<17}{recipe.task:<10}{recipe.description}")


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


def evaluate(arguments: Namespace) -> None:
    predictor = hf_d2v.Predictor(arguments.model)
    corpus = hf_d2v.load_corpus(
        arguments.data,
        transcribed=True,
        split=arguments.split,
        default_split="test",
        dataset_config=arguments.dataset_config,
        columns=Columns(arguments.audio_column, arguments.text_column),
    )
    scores = predictor.evaluate(corpus, arguments.max_skipped_fraction)
    summary = (
        "WER {wer:.2%} ({substitutions} substitutions, {deletions} deletions and {insertions} insertions in "
        "{reference_length} words)\nCER {cer:.2%}\n{clips} clips scored, {skipped} skipped"
    )
    print(json.dumps(scores) if arguments.json else summary.format(**scores))


def predict(arguments: Namespace) -> None:
    files = []
    for path in map(Path, arguments.inputs):
        if not path.exists():
            raise UserError(f"{path} does not exist")
        found = find_files(path, audio.SUFFIXES) if path.is_dir() else [str(path)]
        if not found:
            raise UserError(f"{path} holds no recordings")
        files += found
    failures: list[str] = []
    for i, result in hf_d2v.Predictor(arguments.model).predict(files, lambda _, error: failures.append(str(error))):
        if arguments.json:
            print(json.dumps({"file": files[i], **result}, ensure_ascii=False))
        else:
            text = result["text"] if "text" in result else " ".join(f"{x:.5g}" for x in result["embedding"])
            print(text if files == arguments.inputs[:1] else f"{files[i]}\t{text}")
    if failures:
        raise UserError(f"could not read {'; '.join(failures)}")


def convert(arguments: Namespace) -> None:
    hf_d2v.convert(arguments.source, arguments.output_dir)
    print(arguments.output_dir)
