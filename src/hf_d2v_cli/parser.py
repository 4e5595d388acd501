"""The commands and their flags."""

import argparse
import difflib
from importlib.metadata import version
from typing import Any, NoReturn

DATA = "a folder, a Parquet, WebDataset, CSV, TSV, JSON Lines or text file, a fairseq manifest, or a Hub dataset"
OVERRIDES = """Any value of the recipe is also a flag, such as --max_steps 2000, --learning_rate 1e-4,
--batch_seconds 60, --eval_fraction 0.1, --text_column sentence or --report_to tensorboard.
`--help` after a recipe lists them all. The same command again resumes."""
REPEATED = "{} is given more than once, but takes one value"


class Once(argparse.Action):
    """Stores a value, and refuses a second one, which argparse would take in its place."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: object, flag: str | None = None
    ) -> None:
        given = vars(namespace).setdefault("flags_given", {})
        if given.setdefault(self.dest, values) != values:
            parser.error(REPEATED.format(flag))
        setattr(namespace, self.dest, values)


class RecipeHelp(argparse.Action):
    """The `--help` of a training command. After a recipe, it lists that recipe's flags too."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: object, flag: str | None = None
    ) -> None:
        if namespace.recipe:
            _add_recipe_flags(parser, namespace.recipe, task=self.const)
        parser.print_help()
        parser.exit()


def _add_recipe_flags(command: argparse.ArgumentParser, name: str, task: str) -> None:
    """Adds a recipe's options to the command, only to show them: `load_recipe` is what parses their values."""
    # These import torch and transformers, for which no other help has to wait.
    from hf_d2v.errors import UserError
    from hf_d2v.recipes import load_recipe

    try:
        sections = load_recipe(name, task).entries()
    except (UserError, OSError) as error:
        command.exit(2, f"hf-d2v: error: {error}\n")
    command.usage = "%(prog)s RECIPE --data DATA --output_dir DIR [FLAG ...]"
    command.epilog = "The value `none` clears an option. The same command again resumes."
    for title, entries in sections.items():
        group = command.add_argument_group(f"{title.lower()} options")
        for entry in entries:
            text = entry.description
            if entry.value not in (None, "null"):
                text += f" (in this recipe: {entry.value})"
            group.add_argument(f"--{entry.name}", metavar="VALUE", help=text.replace("%", "%%"))


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviated or repeated flag, and reports an error in one line."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)
        self.register("action", None, Once)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"hf-d2v: error: {message}; see `{self.prog} --help`\n")


def _boolean(word: str) -> bool:
    if word.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{word!r} is neither true nor false")
    return word.lower() == "true"


def _add_revision(command: Parser) -> None:
    command.add_argument("--model_revision", metavar="NAME", help="a branch, tag or commit of a model on the Hub")


def _add_channel(command: Parser) -> None:
    command.add_argument("--channel", type=int, metavar="N", help="take one channel, counted from 0; default: a mix")


def _add_columns(command: Parser, *roles: str) -> None:
    for role in roles:
        command.add_argument(f"--{role}_column", metavar="NAME")


def _add_split_options(command: Parser, split: str) -> None:
    command.add_argument("--split", help=f"default: {split}, where the data has splits; `all` takes every row")
    command.add_argument("--dataset_config", metavar="NAME")
    command.add_argument("--dataset_revision", metavar="NAME", help="a branch, tag or commit of a Hub dataset")


def _add_data_options(command: Parser, split: str) -> None:
    _add_split_options(command, split)
    command.add_argument("--data_dir", metavar="DIR", help="where the files that a table lists are, if not beside it")
    _add_channel(command)
    _add_columns(command, "audio", "image", "text", "text_pair", "label", "start", "end", "channel")


def _add_test_data(command: Parser, required: bool, split: str = "test") -> None:
    command.add_argument("--data", required=required, help=DATA)
    _add_data_options(command, split)
    command.add_argument("--max_skipped_fraction", type=float, metavar="SHARE", help="default: 0.25")
    command.add_argument(
        "--allow_training_rows", action="store_const", const=True, help="score rows that the model was trained on too"
    )
    command.add_argument(
        "--text_case", choices=["keep", "lower", "upper"], help="default: the case that the model can write"
    )
    command.add_argument(
        "--remove_punctuation",
        type=_boolean,
        nargs="?",
        const=True,
        metavar="true|false",
        help="default: only the marks that the model cannot write",
    )
    command.add_argument("--language", metavar="TAG", help="for letter case, such as tr; default: the model's")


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
            "--hotwords", type=lambda text: text.split(","), action="extend", metavar="A,B", help="words to favour"
        )


def _add_output(command: Parser, objects: str, lines: bool = False) -> None:
    forms = command.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help=f"print one JSON object {objects}")
    forms.add_argument("--format", choices=["srt", "vtt"], help="print subtitles")
    if lines:
        forms.add_argument("--lines", action="store_true", help="print each line's times and score, not each word's")


def build() -> tuple[Parser, dict[str, Parser]]:
    """The program's parser, and the parser of each command by its name."""
    parser = Parser(
        prog="hf-d2v", description="Pretrain data2vec on your own audio, images or text; fine-tune, score and share it."
    )
    parser.add_argument("--version", action="version", version=version("hf-d2v"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None, add_help: bool = True) -> Parser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, add_help=add_help)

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
        sub = command(name, summary, OVERRIDES, add_help=False)
        sub.add_argument(
            "-h",
            "--help",
            action=RecipeHelp,
            const=name,
            nargs=0,
            default=argparse.SUPPRESS,
            help="show this help and exit; after RECIPE, with all of that recipe's flags",
        )
        sub.add_argument("recipe", metavar="RECIPE", help="a name from `hf-d2v recipes`, or a YAML file")
        sub.add_argument("--data", required=True, action="append", help=f"{DATA}; repeat it for several")
        sub.add_argument("--output_dir", required=True, metavar="DIR", help="for checkpoints, logs and the model")
        sub.add_argument("--model", metavar="START", help="a model to start from; without one, from scratch")
        sub.add_argument("--eval_data", metavar="DATA", help="validation data")

    sub = command("evaluate", "score a model on transcribed or labelled data, by the metrics that suit its head")
    sub.add_argument("--model", required=True)
    _add_revision(sub)
    _add_test_data(sub, required=True)
    _add_decoding(sub)
    sub.add_argument("--errors", metavar="FILE", help="write each utterance's aligned errors there, as JSON Lines")
    sub.add_argument("--json", action="store_true", help="print one JSON object, with rates as fractions")

    sub = command("predict", "transcribe, classify or tag, or embed with a model that has no head")
    sub.add_argument("--model", required=True)
    _add_revision(sub)
    _add_channel(sub)
    sub.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="files or folders; for a text model, also the text itself"
    )
    sub.add_argument("--top_k", type=int, metavar="N", help="how many labels to print; default: 5")
    sub.add_argument("--timestamps", action="store_true", help="print when each word or sound occurs")
    sub.add_argument("--threshold", type=float, metavar="SCORE", help="for sounds; default: 0.5")
    _add_columns(sub, "text", "text_pair")
    _add_decoding(sub)
    sub.add_argument("--n_best", type=int, metavar="N", help="print so many transcripts, with their scores")
    _add_output(sub, "for each input, or for each sound")

    sub = command("align", "the time of each word of a known transcript, and a score for each line")
    sub.add_argument("--model", required=True)
    _add_revision(sub)
    _add_channel(sub)
    sub.add_argument("audio", metavar="AUDIO")
    sub.add_argument("transcript", metavar="TRANSCRIPT", help="a text file, or the text itself")
    _add_output(sub, "with the words and lines", lines=True)

    actions = command("lm", "build an n-gram language model, or tune its weights").add_subparsers(
        dest="action", required=True
    )
    sub = actions.add_parser("build", help="a Kneser-Ney model of your own text")
    sub.add_argument("text", metavar="TEXT", help="a file with a sentence on each line, or any data with a text column")
    sub.add_argument("file", metavar="FILE", help="a new .arpa or .arpa.gz file")
    sub.add_argument("--order", type=int, default=3, help="default: %(default)s")
    sub.add_argument("--unit", choices=["word", "char"], help="default: word, or char for text without spaces")
    sub.add_argument("--model", help="rewrite the text as this recogniser's transcripts were")
    _add_revision(sub)
    _add_split_options(sub, "train")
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
    _add_revision(sub)

    sub = command("export", "write a model as a stock transformers model, or as ONNX")
    sub.add_argument("model", metavar="MODEL")
    sub.add_argument("output_dir", metavar="DIR", help="a new folder")
    sub.add_argument("--to", required=True, choices=["transformers", "onnx"])
    _add_revision(sub)

    sub = command("push", "upload a model with its card and code to the Hub", "With --data, the card gets its scores.")
    sub.add_argument("model", metavar="MODEL")
    sub.add_argument("repo", metavar="REPO", help="name or owner/name")
    sub.add_argument("--public", action="store_true", help="make the repository public, or push to one that is")
    sub.add_argument("--overwrite", action="store_true", help="replace a model that this folder did not push")
    _add_test_data(sub, required=False)
    return parser, commands.choices


def parse(words: list[str]) -> argparse.Namespace:
    """The flags of a training command that the parser does not know become `overrides`, for the recipe to check."""
    parser, commands = build()
    words = [_with_underscores(word) for word in words]
    if words and words[0] in commands:
        _refuse_misspelt(commands[words[0]], words)
    arguments, extra = parser.parse_known_args(words)
    sub = commands[arguments.command]
    takes_overrides = arguments.command in ("pretrain", "finetune")
    if extra and not (takes_overrides and extra[0].startswith("--")):
        sub.error(f"{extra[0]} is not understood")
    arguments.overrides = _overrides(sub, extra)
    if arguments.overrides and ("recipe" in arguments.overrides or words[1] != arguments.recipe):
        sub.error("the recipe comes first, with no flag of its own")
    return arguments


def _with_underscores(word: str) -> str:
    """Spells `--max-steps` as `--max_steps`. Any value stays as it is."""
    if not word.startswith("--"):
        return word
    name, sign, value = word[2:].partition("=")
    return f"--{name.replace('-', '_')}{sign}{value}"


def _overrides(command: Parser, words: list[str]) -> dict[str, str]:
    """Each flag with the words that follow it. One that has none is switched on."""
    flags: list[tuple[str, list[str]]] = []
    for word in words:
        if word.startswith("--"):
            name, sign, value = word[2:].partition("=")
            flags.append((name, [value] if sign else []))
        else:
            flags[-1][1].append(word)
    overrides: dict[str, str] = {}
    for name, given in flags:
        value = " ".join(given) if given else "true"
        if overrides.setdefault(name, value) != value:
            command.error(REPEATED.format(f"--{name}"))
    return overrides


def _refuse_misspelt(command: Parser, words: list[str]) -> None:
    """Names the flag that was meant. argparse would report a misspelt required flag as missing."""
    known = [flag for action in command._actions for flag in action.option_strings]
    for word in words:
        flag = word.partition("=")[0]
        if not flag.startswith("--") or flag in known:
            continue
        matches = difflib.get_close_matches(flag, known, n=1, cutoff=0.83)
        if matches:
            command.error(f"{flag} is not a flag (did you mean {matches[0]}?)")
