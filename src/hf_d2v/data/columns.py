"""Which column of a table holds what."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any, Self

from ..errors import MissingColumn, UserError
from .segments.time_headers import TIME_NAMES, find_time_column

_FILE = ["path", "file_name", "filename", "file"]
USUAL_NAMES = {
    "audio": ["audio", *_FILE, "audio_path", "audio_filepath", "wav", "wav_filename", "fname", "begin_file"],
    "image": ["image", "img", *_FILE, "image_path", "fname"],
    "text": ["text", "sentence", "transcription", "transcript", "normalized_text", "content"],
    "text_pair": [],
    "speaker": ["speaker", "speaker_id", "client_id"],
    "label": ["label", "labels", "tags", "class", "category", "target", "gold_label", "is_duplicate", "score"],
    "channel": ["channel", "channel_id", "channel_selector"],
}
PAIRS = [
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "question", "text")),
    *[("premise", "hypothesis"), ("question", "sentence"), ("text", "text_pair"), ("text_a", "text_b")],
]


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Columns:
    """The user's names for the columns. Any that is not given is looked for under its usual names."""

    audio: str | None = None
    text: str | None = None
    speaker: str | None = None
    image: str | None = None
    text_pair: str | None = None
    label: str | None = None
    start: str | None = None
    end: str | None = None
    channel: str | None = None

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        """From settings or arguments with names such as `text_column`."""
        return cls(**{role.name: flags.get(f"{role.name}_column") for role in fields(cls)})

    def name_for(self, role: str) -> str | None:
        """The user's name for the column of that role, if they gave one."""
        return vars(self).get(role)

    def known_names(self) -> set[str]:
        """The names by which a table's header can be told from a title above it."""
        lists = (*USUAL_NAMES.values(), *TIME_NAMES.values(), *PAIRS, astuple(self))
        return {plain(name) for names in lists for name in names if name}

    def resolve(
        self, names: Iterable[str], source: Any, required: Sequence[str], optional: Sequence[str] = ()
    ) -> dict[str, str]:
        """The column of each of those roles that the table has."""
        names, usual, found = list(names), dict(USUAL_NAMES), {}
        present = set(map(plain, names))
        if "text_pair" in optional:
            for first, second in reversed(PAIRS):
                if {first, second} <= present and plain(self.text or first) == first:
                    usual |= {"text": [first], "text_pair": [second]}
        for role in TIME_NAMES.keys() & set(optional):
            header = find_time_column(role, names)
            usual[role] = [header] if header else []
        for role in (*required, *optional):
            wanted = self.name_for(role)
            for candidate in [wanted] if wanted else usual.get(role, [role]):
                if matches := [name for name in names if plain(name) == plain(candidate)]:
                    if len(matches) > 1:
                        raise UserError(f"more than one column is called {candidate}; rename all but the {role} column")
                    found[role] = matches[0]
                    break
            if role not in found and (wanted or role in required):
                missing = f"column {wanted!r}" if wanted else f"{role} column"
                raise MissingColumn(f"{source} has no {missing}, only {names}; name one with --{role}_column")
        return found


COLUMN_FLAGS = [f"{role.name}_column" for role in fields(Columns)]
