"""Runs an hf-d2v command, kills it at random moments and repeats it until it finishes. Prints the kills as JSON.

    python kill_at_random.py KILLS SECONDS pretrain RECIPE --data DATA --output_dir DIR

Each kill comes within SECONDS of the start or, every other time, during the first save after that.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import datasets  # noqa: F401

import hf_d2v.tasks.commands
import hf_d2v.tasks.ctc
import hf_d2v.tasks.pretraining  # noqa: F401
from hf_d2v.training.checkpoints import Checkpoints
from hf_d2v_cli.main import main

kills, seconds, *words = sys.argv[1:]
checkpoints, rng, seen = Checkpoints(Path(words[words.index("--output_dir") + 1])), random.Random(0), []
for kill in range(int(kills) + 1):
    if not (child := os.fork()):  # which saves the imports of a new process
        main(words)
        os._exit(0)
    if kill < int(kills):
        before, deadline = checkpoints.steps(), time.monotonic() + 60
        while kill % 4 == 0 and checkpoints.steps() == before and time.monotonic() < deadline:
            if os.waitpid(child, os.WNOHANG)[0]:
                sys.exit("the command ended before it saved anything new")
            time.sleep(0.002)  # so that the run gets somewhere, however slow the machine
        time.sleep(rng.uniform(0, float(seconds)))
        stale = checkpoints.scratch.exists()
        while kill % 2 and time.monotonic() < deadline and (stale or not checkpoints.scratch.exists()):
            stale &= checkpoints.scratch.exists()
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.02))
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    faults = list(filter(None, map(checkpoints.fault, checkpoints.steps())))
    seen.append(
        {"status": status, "steps": checkpoints.steps(), "saving": checkpoints.scratch.exists(), "faults": faults}
    )
print(json.dumps(seen))
