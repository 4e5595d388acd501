"""Images a second from one core, from JPEG files to the batch that a recipe's model is given.

    python benchmarks/image_loader.py PHOTOS

PHOTOS is any image data. Each photograph is saved at ImageNet's usual size, 500 x 375, and at quality 95.
"""

import statistics
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import torch
from PIL import ImageOps

import hf_d2v
from hf_d2v.data.batching.plan import MicroBatches
from hf_d2v.tasks.classification import ClassificationTask
from hf_d2v.tasks.unlabelled_data import read
from hf_d2v.training.run import open_run

FILES, BATCH, ROUNDS = 512, 64, 5


def rates(recipe: str, folder: Path) -> list[float]:
    task = "finetune" if recipe.startswith("classify") else "pretrain"
    with open_run(task, recipe, folder / "unused", None, {"batch_size": BATCH}) as run:
        if task == "finetune":
            classes = ClassificationTask(run, folder, None)
            data, collate, mixing = classes.data, classes.collator, classes.mixing
        else:
            data, collate, mixing = read(run, folder, None), hf_d2v.D2VDataCollatorForPreTraining(run.config), None
    steps, found = FILES // BATCH, []
    batches = MicroBatches(data.train, data.plan, ROUNDS * steps, 1, mixing)
    for epoch in range(ROUNDS):
        start = time.perf_counter()
        for step in range(steps):
            collate(batches[epoch * steps + step])
        found.append(FILES / (time.perf_counter() - start))
    return found


def main() -> None:
    torch.set_num_threads(1)
    hf_d2v.keep_freed_memory()
    corpus = hf_d2v.load_corpus(sys.argv[1], modality="vision")
    photos = [ImageOps.fit(hf_d2v.load_image(corpus.input(item)), (500, 375)) for item in corpus.items[:FILES]]
    with tempfile.TemporaryDirectory() as scratch:
        for i, photo in zip(range(FILES), cycle(photos)):
            Path(scratch, str(i % 2)).mkdir(exist_ok=True)
            photo.save(Path(scratch, str(i % 2), f"{i}.jpg"), quality=95)
        size = statistics.mean(path.stat().st_size for path in Path(scratch).rglob("*.jpg"))
        print(f"{FILES} files of {size / 1000:.0f} kB on average.\n\n| recipe | images a second |\n|---|---|")
        for recipe in ("vision-v1-base", "vision-v2-base", "classify-imagenet"):
            found = rates(recipe, Path(scratch))
            print(f"| {recipe} | {statistics.median(found):.0f} ({min(found):.0f} to {max(found):.0f}) |")


if __name__ == "__main__":
    main()
