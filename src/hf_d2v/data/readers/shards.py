"""The rows of one shard, in order, as dictionaries."""

import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from ...errors import BadInput
from ...files import encoding_of, open_text

Rows = Iterator[dict[str, Any]]


class DamagedShard(Exception):
    """The rest of it cannot be read. The message says why."""


def parquet_rows(path: str) -> Rows:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20) as file:
            for batch in file.iter_batches(64, use_threads=False):
                yield from batch.to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:  # a fault of the disk, which may pass
            raise
        raise DamagedShard("the shard is damaged") from None


def text_rows(path: str) -> Rows:
    try:
        with open_text(path, errors="surrogateescape") as file:
            for line in file:
                line.encode()  # fails at the line that is at fault, and not at the start of its buffer
                yield {"text": line}
    except (BadInput, UnicodeEncodeError):
        raise DamagedShard("the shard is not UTF-8 text") from None


def _sample(members: dict[str, Any], role: str, suffixes: set[str]) -> dict[str, Any]:
    """A WebDataset sample's members under the usual column names, beside the fields of its JSON member."""
    row = {role: None} | (members["json"] if isinstance(members.get("json"), dict) else {})
    for field, cell in members.items():
        suffix = "." + field.rpartition(".")[2].lower()
        if name := {".txt": "text", ".cls": "label"}.get(suffix, role if suffix in suffixes else None):
            row[name] = cell
    return row


def webdataset_rows(path: str, role: str, suffixes: set[str], embed: bool) -> Rows:
    """Without `embed`, a file's cell says where in the archive it lies."""

    def content(member: tarfile.TarInfo) -> Any:
        suffix = os.path.splitext(member.name)[1].lower()
        if suffix in (".txt", ".cls", ".json"):
            with suppress(ValueError):  # the sample then lacks its text or label, and is skipped if it needs one
                stored = archive.extractfile(member).read()
                text = stored.decode(encoding_of(stored))
                return json.loads(text) if suffix == ".json" else text.strip()
            return None
        if embed:
            return {"path": member.name, "bytes": archive.extractfile(member).read()}
        return {"path": member.name, "size": member.size, "archive": (path, member.offset_data)}

    def field(member: tarfile.TarInfo) -> str:
        return os.path.basename(member.name).partition(".")[2]

    try:
        archive: Any
        with tarfile.open(path, "r:") as archive:
            files = (x for x in archive if x.isfile() and not os.path.basename(x.name).startswith("."))
            for _, members in groupby(files, lambda member: member.name.removesuffix(field(member))):
                yield _sample({field(member): content(member) for member in members}, role, suffixes)
    except tarfile.TarError:
        raise DamagedShard("the shard is damaged") from None


def dataset_rows(dataset: Any, index: int, role: str, suffixes: set[str]) -> Rows:
    """Of a `datasets.IterableDataset`, as they are stored."""
    is_tar = "__key__" in (dataset.column_names or ())  # in batches, `datasets` trips over its own order of fields
    try:
        for table in dataset.shard(dataset.num_shards, index).with_format("arrow").iter(1 if is_tar else 64):
            yield from (_sample(row, role, suffixes) if is_tar else row for row in table.to_pylist())
    except (ValueError, TypeError, tarfile.TarError):
        raise DamagedShard("the shard is damaged, or has other fields than the first") from None
