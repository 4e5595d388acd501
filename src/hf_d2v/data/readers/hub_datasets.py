"""Fetches one split of a dataset on the Hugging Face Hub, and nothing of the others."""

import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UserError
from ...files import cache_folder, write_text
from ..splits.selection import ALL
from ..splits.split_names import split_columns
from .table_sources import is_metadata

# `datasets` cannot build these without torchcodec, so their files are read as a local folder's are.
FILE_LAYOUTS = {"audiofolder", "webdataset"}


class Download(NamedTuple):
    layout: str  # one of FILE_LAYOUTS, or "arrow" for the tables that `datasets` has prepared
    files: list[str]
    root: str = ""  # the folder that stands for the repository


class HubDataset:
    """Without a connection, it has the splits that were fetched before."""

    def __init__(self, name: str, config: str | None, revision: str | None) -> None:
        self.name, self.config, self.revision = name, config, revision
        key = hashlib.sha256(repr((name, config, revision)).encode()).hexdigest()
        self._record = cache_folder("datasets") / f"{key}.json"

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns what goes wrong on the Hub into one line."""
        import datasets

        try:
            yield
        except UserError:
            raise
        except (OSError, ValueError, RuntimeError, ImportError, datasets.exceptions.DatasetsError) as error:
            cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
            reason = " ".join(str(cause or error).split())
            if isinstance(error, OSError) and error.filename:
                reason += "; set HF_HOME to a folder that can be written"
            raise UserError(f"{self.name} is not a local path, and as a Hub dataset: {reason}") from None

    def _fetched(self) -> dict[str, Download]:
        record = json.loads(self._record.read_bytes()) if self._record.exists() else {}
        downloads = {split: Download(*fields) for split, fields in record.items()}
        return {split: each for split, each in downloads.items() if each.files and os.path.exists(each.files[0])}

    @cached_property
    def _builder(self) -> Any:
        """None if the Hub is out of reach and some split was fetched before."""
        import datasets

        try:
            return datasets.load_dataset_builder(self.name, self.config, revision=self.revision)
        except (ConnectionError, ValueError):  # the latter if `datasets` has only single splits in its cache
            if self._fetched():
                return None
            raise

    @property
    def _urls(self) -> dict[str, list[str]]:
        """The files of each split. Empty without a connection."""
        data_files = self._builder.config.data_files if self._builder else None
        return {str(split): list(urls) for split, urls in (data_files or {}).items()}

    def splits(self) -> list[str]:
        return list(self._urls or self._fetched() or self._builder.info.splits)

    def may_have_split_column(self) -> bool:
        """False if its card lists the columns, and none of them is one."""
        features = self._builder.info.features if self._builder else None
        return not features or bool(split_columns(dict.fromkeys(features)))

    def stream(self, split: str) -> Any:
        import datasets

        if self._builder and self._builder.name == "audiofolder":
            raise UserError(f"{self.name} is a folder of recordings, which cannot be streamed; leave out --streaming")
        return datasets.load_dataset(self.name, self.config, split=split, revision=self.revision, streaming=True)

    def fetch(self, split: str) -> Download:
        urls, fetched = self._urls, self._fetched()
        if not urls and split in fetched:
            return fetched[split]
        if urls and self._builder.name in FILE_LAYOUTS:
            download = self._files(urls[split] if split in urls else sorted(set().union(*urls.values())))
        else:
            download = self._tables(split)
        if os.environ.get("RANK", "0") == "0" and split != ALL:
            write_text(self._record, json.dumps(fetched | {split: download}))
        return download

    def _tables(self, split: str) -> Download:
        import datasets

        urls, options = self._urls, {}
        if len(urls) > 1 and split in urls and not os.path.exists(self._builder.cache_dir):
            # The card's sizes are those of all splits, so they cannot be checked.
            options = {"data_files": {split: urls[split]}, "verification_mode": "no_checks"}
        dataset = datasets.load_dataset(self.name, self.config, split=split, revision=self.revision, **options)
        return Download("arrow", [file["filename"] for file in dataset.cache_files])

    def _files(self, urls: list[str]) -> Download:
        from huggingface_hub import HfFileSystem, hf_hub_download
        from tqdm.auto import tqdm

        hub = HfFileSystem()
        paths: list[Any] = list(map(hub.resolve_path, urls))
        if self._builder.name == "audiofolder" and not any(is_metadata(Path(url)) for url in urls):
            # One table above the splits' folders belongs to none of them, in the eyes of `datasets`.
            top = hub.ls(urls[0].removesuffix(paths[0].path_in_repo), detail=False)
            paths += [hub.resolve_path(str(name)) for name in top if is_metadata(Path(str(name)))]

        def download(path: Any) -> str:
            return hf_hub_download(path.repo_id, path.path_in_repo, repo_type="dataset", revision=path.revision)

        with ThreadPoolExecutor(8) as threads:
            files = list(tqdm(threads.map(download, paths), "Downloading", len(paths), delay=2, disable=None))
        root = Path(files[0]).parents[paths[0].path_in_repo.count("/")]
        return Download(self._builder.name, files, str(root))
