"""The entry point: parses, sets up the process, and turns failures into one line and an exit status."""

import io
import logging
import os
import sys
import warnings
from argparse import Namespace

from .parser import parse

# Libraries log only their errors, unless the user has set these.
VERBOSITY_VARIABLES = {
    "transformers": "TRANSFORMERS_VERBOSITY",
    "huggingface_hub": "HF_HUB_VERBOSITY",
    "datasets": "DATASETS_VERBOSITY",
}
OTHER_LOGGERS = ("accelerate", "matplotlib", "onnxscript", "PIL", "torch.onnx")


def main(words: list[str] | None = None) -> None:
    try:
        with warnings.catch_warnings():
            if not sys.warnoptions:  # libraries' warnings are for programmers, who can set PYTHONWARNINGS
                warnings.simplefilter("ignore")
            _run(parse(sys.argv[1:] if words is None else words))
    except KeyboardInterrupt:
        print("hf-d2v: interrupted; a training command resumes from its last checkpoint if repeated", file=sys.stderr)
        sys.exit(130)
    finally:
        _flush_stdout()


def _flush_stdout() -> None:
    """If its reader has gone, as under `| head`, the rest is dropped. Python would complain of it on exit."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _set_up_logging() -> logging.Logger:
    """Returns the package's logger, which writes plain lines to stderr."""
    for library, variable in VERBOSITY_VARIABLES.items():  # under `python -m`, they are imported already
        level = logging.getLevelNamesMapping().get(os.environ[variable].upper(), logging.DEBUG)
        logging.getLogger(library).setLevel(level)
    for library in OTHER_LOGGERS:
        logging.getLogger(library).setLevel(logging.ERROR)
    logger = logging.getLogger("hf_d2v")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    return logger


def _one_line(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    if "Original Traceback (most recent call last):" in lines:  # a loader worker puts that in front of the message
        return lines[-1].removeprefix("hf_d2v.errors.UserError: ")
    return " ".join(lines)


def _run(arguments: Namespace) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # transcripts come in any script
    for variable in VERBOSITY_VARIABLES.values():
        os.environ.setdefault(variable, "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")

    import torch
    import transformers
    from tqdm.contrib.logging import logging_redirect_tqdm

    from hf_d2v.errors import RunStopped, UserError
    from hf_d2v.training.hardware import keep_freed_memory

    from . import commands

    keep_freed_memory()
    transformers.logging.disable_progress_bar()
    logger = _set_up_logging()
    try:
        with logging_redirect_tqdm([logger]):
            getattr(commands, arguments.command)(arguments)
    except BrokenPipeError:
        if arguments.command in ("pretrain", "finetune", "quickstart"):  # the run is unfinished
            sys.exit(141)
    except torch.OutOfMemoryError:
        sys.exit(
            "hf-d2v: error: out of GPU memory; raise --gradient_accumulation_steps or add --gradient_checkpointing"
        )
    except (UserError, RunStopped, OSError) as error:
        print(f"hf-d2v: error: {_one_line(error)}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunStopped) else 2)
