"""Which names of folders, files and columns mean a split: training, validation or test data."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from ..columns import plain

TRAIN = "train"
KINDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "val", "dev", "devel", "development", "eval", "evaluation"], "validation"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
# Words that leave a split's name unmistakable, as in `test set` or `train data (copy)`.
_FILLERS = {"set", "data", "dataset", "split", "list", "of", "copy", "clean", "other"}
_SPLIT_COLUMNS = ["split", "splits", "data_split", "split_name", "subset", "set", "partition", "usage", "fold"]
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_MAY_BE_SPLIT = re.compile("train|val|dev|test|ld.?out")
_HELD_OUT = re.compile(r"(h[eo]ld)[-_ ]out", re.IGNORECASE)


def _words(name: str) -> list[str]:
    """`TestSet2`, `testset` and `test_set` all start with the word `test`."""
    words = [word.lower() for word in _WORD.findall(_HELD_OUT.sub(r"\1out", name))]
    stems = [word.removesuffix("set").removesuffix("data") for word in words]
    return [stem if stem in KINDS else word for word, stem in zip(words, stems, strict=True)]


def kind_of(name: str) -> str | None:
    """Which of "train", "validation" and "test" a split of this name is, if any. Its last such word decides."""
    if not _MAY_BE_SPLIT.search(name.lower()):  # a quick way out, since each of a million files may be asked about
        return None
    kinds = [KINDS[word] for word in _words(name) if word in KINDS]
    return kinds[-1] if kinds else None


def is_held_out(name: str) -> bool:
    return kind_of(name) not in (None, TRAIN)


def is_unmistakable(name: str) -> bool:
    """True of `test`, `Test set (1)` and `dev-clean`, and not of `test_tube`."""
    words = [word for word in _words(re.split(r"[-.]", name)[0]) if word not in _FILLERS]
    return len(words) == 1 and words[0] in KINDS


def splits_among(names: Collection[str], train_may_be_class: bool = True) -> set[str]:
    """Those of the names side by side in one folder that are splits.

    `seg_train` is one beside `seg_test`, but `bullet_train` and `test_tube` are classes, as is `train` beside `bus`.
    """
    kinds = {name: kind for name in names if (kind := kind_of(name))}
    if len(kinds) > max(1, len(names) // 2) and len(set(kinds.values())) > 1:
        return set(kinds)

    kinds_by_rest = defaultdict(set)
    for name, kind in kinds.items():
        kinds_by_rest[_rest(name)].add(kind)
    found = {name for name in kinds if is_unmistakable(name) or len(kinds_by_rest[_rest(name)]) > 1}
    if any(map(is_held_out, found)):
        # Beside a held-out split, a name such as `train_audio` is the training split.
        return found if TRAIN in map(kind_of, found) else found | {name for name in kinds if kinds[name] == TRAIN}
    return set() if train_may_be_class and len(found) < len(names) else found


def _rest(name: str) -> tuple[str, ...]:
    return tuple(word for word in _words(name) if word not in KINDS)


def _deciding(names: Iterable[str]) -> str:
    """Of the splits along one path, a held-out one wins."""
    found = [name for name in names if name]
    return next(filter(is_held_out, found), found[0] if found else "")


def _stem(file: str) -> str:
    return os.path.splitext(file)[0]


def _shard_split(stem: str) -> str:
    """`test` for `wiki.test-00001`, and `validation_matched` for `validation_matched_0`."""
    for part in reversed(re.split(r"[-.]", stem)):
        if kind_of(part):
            return re.sub(r"(_of|[\W\d_])+$", "", part)
    return ""


def splits_of_tables(paths: Sequence[str], wanted: str | None) -> list[str]:
    """The split of each table or shard, or "". Any such word in its path counts, and so does the name `wanted`."""

    def split_of(path: str) -> str:
        *folders, stem = _stem(path).split("/")
        found = _deciding(map(_shard_split, [*folders, stem]))
        if wanted == stem:
            return stem
        parts = [*folders, *re.split(r"[-.]", stem), *re.split(r"[-._ ]", stem), re.sub(r"(_of|[-_\d])+$", "", stem)]
        if wanted and wanted in parts and (kind_of(wanted) == kind_of(found) or not is_held_out(found)):
            # `validation` must not join `validation_matched` with `validation_mismatched`.
            return found if is_held_out(found) and wanted in KINDS else wanted
        return found

    return list(map(split_of, paths))


def splits_of_files(paths: Sequence[str], train_may_be_class: bool, are_examples: bool = True) -> list[str]:
    """The split of each file, or "", by the names of its folders or else its own. Paths are relative, with slashes.

    Files that `are_examples` are named freely, so their names count only where most in a folder name a split.
    """
    files_in, folders_in = defaultdict(list), defaultdict(set)
    for path in paths:
        folder, _, file = path.rpartition("/")
        files_in[folder].append(file)
    for folder in files_in:
        while folder:
            folder, _, name = folder.rpartition("/")
            folders_in[folder].add(name)

    split_folders = {folder: splits_among(names, train_may_be_class) for folder, names in folders_in.items()}

    @cache
    def of_folder(folder: str) -> str:
        if not folder:
            return ""
        parent, _, name = folder.rpartition("/")
        return _deciding([of_folder(parent), name if name in split_folders[parent] else ""])

    named = _named_examples if are_examples else _named_documents
    split_files = {folder: named(files) for folder, files in files_in.items()}
    splits = []
    for path in paths:
        folder, _, file = path.rpartition("/")
        own = split_files[folder].get(file)
        splits.append(_deciding([of_folder(folder), own]) if own else of_folder(folder))
    return splits


def _named_examples(files: Sequence[str]) -> dict[str, str]:
    kinds = {file: kind for file in files if (kind := kind_of(file))}
    return kinds if 2 * len(kinds) > len(files) and len(set(kinds.values())) > 1 else {}


def _named_documents(files: Sequence[str]) -> dict[str, str]:
    splits = splits_among(set(map(_stem, files)), train_may_be_class=False)
    return {file: _shard_split(_stem(file)) for file in files if _stem(file) in splits}


def splits_of_listed(files: Sequence[str], lists: Mapping[str, Iterable[str]]) -> list[str]:
    """The split of each file by `lists` of paths, such as Speech Commands' `testing_list.txt`, keyed by their names.

    A line may leave out the first folders and the suffix. With no list of training files, those are all the rest.
    """
    listed_in = defaultdict(list)
    for name, lines in lists.items():
        for line in filter(str.strip, lines):
            for path in {line.strip(), re.split(r"[\s,;|]", line.strip())[0]}:
                listed_in[_stem(path.replace("\\", "/").removeprefix("./"))].append(name)

    def split_of(file: str) -> str:
        parts = _stem(file).split("/")
        tails = ("/".join(parts[first:]) for first in range(len(parts)))
        return _deciding(name for tail in tails for name in listed_in.get(tail, ()))

    splits = list(map(split_of, files))
    if any(splits) and TRAIN not in map(kind_of, set(splits)):
        return [split or TRAIN for split in splits]
    return splits


def split_columns(first_row: Mapping[str, object]) -> list[str]:
    """The columns that may say which split a row is in, by their headers or their first cells. The likeliest first."""
    usual = [header for name in _SPLIT_COLUMNS for header in first_row if plain(header) == name]
    others = [
        header
        for header, cell in first_row.items()
        if _flagged_split(header) or (isinstance(cell, str) and is_unmistakable(cell[:100]))
    ]
    # An `original_split` tells where a row was before the data was divided anew.
    return usual + [header for header in others if header not in usual and "orig" not in header.lower()]


def _flagged_split(header: str) -> str | None:
    """`test` for `is_test`, and `training` for `is_training_image`."""
    words = _words(header)
    return words[1] if len(words) > 1 and words[0] == "is" and words[1] in KINDS else None


def splits_in_columns(table: Mapping[str, Sequence[object]]) -> list[str] | None:
    """The split of each row, or "", by the first column that gives it. None if there is no such column."""
    for header in split_columns({header: cells[0] for header, cells in table.items() if cells}):
        names = ["" if cell is None else str(cell).strip() for cell in table[header]]
        distinct = set(names) - {""}
        if (plain(header) == "split" and distinct) or _are_splits(header, distinct):
            return names
        flagged = _flagged_split(header)
        splits = _splits_of_flags(names, flagged) if flagged else None
        if splits:
            return splits
    return None


def _are_splits(header: str, names: set[str]) -> bool:
    """Under a header such as `dataset` or `type`, the cells must leave no doubt. `test_1.wav` names a file."""
    if plain(header) in _SPLIT_COLUMNS:
        return bool(splits_among(names))
    are_words = all(re.fullmatch(r"[a-z _-]+", name.lower()) and is_unmistakable(name) for name in names)
    return are_words and set(map(kind_of, names)) > {TRAIN}


def _splits_of_flags(cells: list[str], flagged: str) -> list[str] | None:
    """By a column such as `is_test`, whose cells are true or false. None if they are something else."""
    if not any(cells) or not {cell.lower() for cell in cells} <= {*_FLAGS, ""}:
        return None
    flags = [_FLAGS.get(cell.lower()) for cell in cells]
    rest = "test" if kind_of(flagged) == TRAIN else TRAIN
    if flagged == "valid":  # in fastai the other rows are the training data, and elsewhere they are the bad ones
        if not {True, False} <= set(flags):
            return None
        rest = ""
    names = {True: flagged, False: rest, None: ""}
    return [names[flag] for flag in flags]
