"""The commands and their flags."""

import argparse
import difflib
from importlib.metadata import version
from typing import Any, NoReturn

DATA = "a folder, a Parquet, WebDataset, CSV, TSV, JSON Lines or text file, a fairseq manifest, or a Hub dataset"
OVERRIDES = """Any value of the recipe is also a flag, such as --max_steps 2000, --learning_rate 1e-4,
--batch_seconds 60, --eval_fraction 0.1, --text_column sentence or --report_to tensorboard.
`hf-d2v recipes NAME` prints them all. The same command again resumes."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"hf-d2v: error: {message}; see `{self.prog} --help`\n")


def _add_columns(command: Parser, *roles: str) -> None:
    for role in roles:
        command.add_argument(f"--{role}_column", metavar="NAME")


def _add_data_options(command: Parser, split: str) -> None:
    command.add_argument("--split", help=f"default: {split}, where the data has splits")
    command.add_argument("--dataset_config", metavar="NAME")
    command.add_argument("--data_dir", metavar="DIR", help="where the files that a table lists are, if not beside it")
    _add_columns(command, "audio", "image", "text", "text_pair", "label", "start", "end")


def _add_test_data(command: Parser, required: bool, split: str = "test") -> None:
    command.add_argument("--data", required=required, help=DATA)
    _add_data_options(command, split)
    if split == "test":
        command.add_argument(
            "--max_skipped_fraction", type=float, default=0.25, metavar="SHARE", help="default: %(default)s"
        )


def _add_decoding(command: Parser, tuning: bool = False) -> None:
    command.add_argument(
        "--lm", metavar="FILE", help="an ARPA or KenLM file, or none; default: the model's own, if any"
    )
    command.add_argument(
        "--num_beams", type=int, metavar="N", help="default: 100 with a language model, else the model's"
    )
    if not tuning:
        command.add_argument("--lm_weight", type=float, metavar="X")
        command.add_argument("--word_bonus", type=float, metavar="X")
        command.add_argument(
            "--hotwords", type=lambda text: text.split(","), default=[], metavar="A,B", help="words to favour"
        )


def _add_output(command: Parser, objects: str) -> None:
    forms = command.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help=f"print one JSON object {objects}")
    forms.add_argument("--format", choices=["srt", "vtt"], help="print subtitles")


def build() -> tuple[Parser, dict[str, Parser]]:
    parser = Parser(
        prog="hf-d2v", description="Pretrain data2vec on your own audio, images or text; fine-tune, score and share it."
    )
    parser.add_argument("--version", action="version", version=version("hf-d2v"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> Parser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog)

    sub = command("quickstart", "pretrain, fine-tune, score and transcribe synthetic speech, with no download")
    sub.add_argument("--output_dir", default="runs/quickstart", metavar="DIR", help="default: %(default)s")

    sub = command("check", "what is in a data set, and what is wrong with it")
    sub.add_argument("data", metavar="DATA", help=DATA)
    sub.add_argument("--modality", choices=["audio", "vision", "text"], help="default: the first that the data has")
    _add_data_options(sub, "train")
    _add_columns(sub, "speaker")
    sub.add_argument("--json", action="store_true", help="print one JSON object")

    sub = command("recipes", "list the recipes, or print one to edit")
    sub.add_argument("name", nargs="?", metavar="NAME")

    for name, summary in [
        ("pretrain", "pretrain an encoder on unlabelled data"),
        ("finetune", "train a recogniser or a classifier"),
    ]:
        sub = command(name, summary, OVERRIDES)
        sub.add_argument("recipe", metavar="RECIPE", help="a name from `hf-d2v recipes`, or a YAML file")
        sub.add_argument("--data", required=True, action="append", help=f"{DATA}; repeat it for several")
        sub.add_argument("--output_dir", required=True, metavar="DIR", help="for checkpoints, logs and the model")
        sub.add_argument("--model", metavar="START", help="a model to start from; without one, from scratch")
        sub.add_argument("--eval_data", metavar="DATA", help="validation data")

    sub = command("evaluate", "score a model on transcribed or labelled data, by the metrics that suit its head")
    sub.add_argument("--model", required=True)
    _add_test_data(sub, required=True)
    _add_decoding(sub)
    sub.add_argument("--errors", metavar="FILE", help="write each utterance's aligned errors there, as JSON Lines")
    sub.add_argument("--json", action="store_true", help="print one JSON object, with rates as fractions")

    sub = command("predict", "transcribe, classify or tag, or embed with a model that has no head")
    sub.add_argument("--model", required=True)
    sub.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="files or folders; for a text model, also the text itself"
    )
    sub.add_argument("--top_k", type=int, default=5, metavar="N", help="how many labels to print; default: %(default)s")
    sub.add_argument("--timestamps", action="store_true", help="print when each word or sound occurs")
    sub.add_argument("--threshold", type=float, default=0.5, metavar="SCORE", help="for sounds; default: %(default)s")
    _add_columns(sub, "text", "text_pair")
    _add_decoding(sub)
    sub.add_argument("--n_best", type=int, default=1, metavar="N", help="print so many transcripts, with their scores")
    _add_output(sub, "for each input, or for each sound")

    sub = command("align", "the time of each word of a known transcript")
    sub.add_argument("--model", required=True)
    sub.add_argument("audio", metavar="AUDIO")
    sub.add_argument("transcript", metavar="TRANSCRIPT", help="a text file, or the text itself")
    _add_output(sub, "with the words")

    actions = command("lm", "build an n-gram language model, or tune its weights").add_subparsers(
        dest="action", required=True
    )
    sub = actions.add_parser("build", help="a Kneser-Ney model of your own text")
    sub.add_argument("text", metavar="TEXT", help="a file with a sentence on each line, or any data with a text column")
    sub.add_argument("file", metavar="FILE", help="a new .arpa or .arpa.gz file")
    sub.add_argument("--order", type=int, default=3, help="default: %(default)s")
    sub.add_argument("--unit", choices=["word", "char"], help="default: word, or char for text without spaces")
    sub.add_argument("--model", help="rewrite the text as this recogniser's transcripts were")
    sub.add_argument("--split")
    _add_columns(sub, "text")
    sub = actions.add_parser("tune", help="set the weights on validation data, and save them and the LM with the model")
    sub.add_argument("--model", required=True)
    _add_test_data(sub, required=True, split="validation")
    _add_decoding(sub, tuning=True)
    sub.add_argument("--json", action="store_true")

    sub = command("report", "write a page with the curves and health of one run, or comparing several")
    sub.add_argument("folders", nargs="+", metavar="DIR", help="a run's --output_dir")
    sub.add_argument("--output", metavar="FILE", help="default: report.html in the first DIR")

    sub = command("convert", "convert a fairseq, transformers, emotion2vec or EAT checkpoint")
    sub.add_argument("source", metavar="SOURCE", help="a checkpoint file, a model folder or a Hub model")
    sub.add_argument("output_dir", metavar="DIR", help="a new folder")
    sub.add_argument("--tokenizer_name", metavar="NAME", help="for a text model that comes without one")

    sub = command("export", "write a model as a stock transformers model, or as ONNX")
    sub.add_argument("model", metavar="MODEL")
    sub.add_argument("output_dir", metavar="DIR", help="a new folder")
    sub.add_argument("--to", required=True, choices=["transformers", "onnx"])

    sub = command("push", "upload a model with its card and code to the Hub", "With --data, the card gets its scores.")
    sub.add_argument("model", metavar="MODEL")
    sub.add_argument("repo", metavar="REPO", help="name or owner/name")
    sub.add_argument("--public", action="store_true", help="a new repository is private without this")
    _add_test_data(sub, required=False)
    return parser, commands.choices


def parse(words: list[str]) -> argparse.Namespace:
    """The flags of a training command that the parser does not know become `overrides`, for the recipe to check."""
    parser, commands = build()
    # --max-steps and --max_steps are the same flag.
    pieces = [word.partition("=") for word in words]
    words = [
        f"--{flag[2:].replace('-', '_')}{sign}{value}" if flag.startswith("--") else flag + sign + value
        for flag, sign, value in pieces
    ]
    if sub := commands.get(words[0] if words else ""):
        _refuse_misspelt(sub, words)
    arguments, extra = parser.parse_known_args(words)
    values: dict[str, list[str]] = {}
    for word in extra:
        if arguments.command not in ("pretrain", "finetune") or not (values or word.startswith("--")):
            commands[arguments.command].error(f"{word} is not understood")
        if word.startswith("--"):
            name, sign, value = word[2:].partition("=")
            values[name] = [value] if sign else []
        else:
            values[name].append(word)
    if values and ("recipe" in values or words[1] != arguments.recipe):
        commands[arguments.command].error("the recipe comes first, with no flag of its own")
    arguments.overrides = {name: " ".join(given) if given else "true" for name, given in values.items()}
    return arguments


def _refuse_misspelt(command: Parser, words: list[str]) -> None:
    """Otherwise a slip in a required flag would be reported as that flag's absence."""
    known = [flag for action in command._actions for flag in action.option_strings]
    for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
        if flag not in known and (near := difflib.get_close_matches(flag, known, 1, cutoff=0.83)):
            command.error(f"{flag} is not a flag (did you mean {near[0]}?)")
