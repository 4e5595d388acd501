"""The Hub repository that a model is pushed to, and whether it may be."""

import hashlib
import json
import logging
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import HfApi, get_token, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import validate_repo_id

from ..errors import UserError
from ..files import write_text
from .stored import LICENCE_FILES, LM_FOLDER, TOKENIZER_FILES, WEIGHTS_FILE, one_line

logger = logging.getLogger(__name__)
PUSHED_FILE = "pushed.json"  # in a model's folder: for each repository, the SHA-256 of the weights last pushed there

# What a push writes, beside the card and the licence. Any of these that a push does not renew is stale.
_OWN_FILES = (
    *(WEIGHTS_FILE, "d2v_*.py", f"{LM_FOLDER}/*"),
    *("config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json", *TOKENIZER_FILES),
)
# What else makes up a model, whichever library wrote it.
_OTHER_MODEL_FILES = (
    *("*.safetensors", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.h5", "*.keras", "*.msgpack", "*.onnx", "*.onnx?data"),
    *("*.gguf", "*.tflite", "*.nemo", "*.ot", "*.pb", "*.pkl", "*.joblib", "*.npz", "*.index.json", "*config.json"),
    *("modeling_*.py", "configuration_*.py", "tokenization_*.py", "*processing_*.py", "feature_extraction_*.py"),
    *("alphabet.json", "normalizer.json", "chat_template.*", "*.model"),
)


@dataclass(frozen=True)
class Destination:
    """A repository as it was when it was checked."""

    repo: str  # with its owner
    url: str
    commit: str | None
    is_private: bool
    replaceable: list[str]  # the files that a push must renew or delete


def check_access(repo: str, folder: str | Path, private: bool = True, overwrite: bool = False) -> Destination:
    """Raises `UserError` unless the model in `folder`, which need not exist yet, may be pushed to `repo`.

    A repository that does not exist is created, empty and private. Nothing else shows that the token may create it.
    """
    try:
        validate_repo_id(repo)
    except ValueError:
        raise UserError(f"{repo!r} is not a Hub repository; write it as name or owner/name") from None
    if get_token() is None:
        raise UserError("pushing needs a Hub token; run `hf auth login` or set HF_TOKEN")

    api = HfApi()
    try:
        address = api.create_repo(repo, private=True, exist_ok=True)
        repo = address.repo_id
        api.auth_check(repo, write=True)
        info = api.model_info(repo)
        files = [sibling.rfilename for sibling in info.siblings or []]
        weights = None
        if WEIGHTS_FILE in files:  # the Hub's ETag of a large file is its SHA-256
            weights = api.get_hf_file_metadata(url=hf_hub_url(repo, WEIGHTS_FILE, revision=info.sha)).etag
    except Exception as error:  # the Hub client passes on whatever its HTTP library raises
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403):
            raise UserError(
                f"the Hub token may not write to {repo}; run `hf auth login`, or set HF_TOKEN, with one that may "
                f"({one_line(error)})"
            ) from None
        raise UserError(f"cannot reach {repo} on the Hub ({one_line(error)})") from None

    if private and not info.private:
        raise UserError(
            f"{repo} is public; to publish there add --public (in a run, --hub_private_repo false), "
            "or name another repository"
        )
    if weights and _came_from(Path(folder).expanduser(), repo, weights):
        replaceable = _matching(files, _OWN_FILES)
    else:
        replaceable = _matching(files, (*_OWN_FILES, *_OTHER_MODEL_FILES))
        if replaceable and not overwrite:
            raise UserError(
                f"{repo} holds a model that {folder} did not push ({', '.join(replaceable[:3])}); "
                "to replace it add --overwrite (in a run, --hub_overwrite), or name another repository"
            )
        if replaceable:  # its licence is not the new model's
            replaceable += _matching(files, LICENCE_FILES)
    return Destination(repo, str(address), info.sha, bool(info.private), replaceable)


def remember_push(folder: Path, repo: str, weights: str) -> None:
    """Notes in `folder` that `repo` holds its model, whose weights have that SHA-256."""
    pushed = _read_pushed(folder)
    if pushed.get(repo) == weights:
        return
    try:
        write_text(folder / PUSHED_FILE, json.dumps(pushed | {repo: weights}, indent=2))
    except (OSError, UserError):  # a read-only folder, or a checkpoint file
        logger.info("%s cannot hold a note of this push, so a later one may need --overwrite.", folder)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _came_from(folder: Path, repo: str, weights: str) -> bool:
    """Whether the weights in `repo` are those that `folder` last pushed there, or those that it holds now."""
    if _read_pushed(folder).get(repo) == weights:
        return True
    if (folder / WEIGHTS_FILE).is_file() and sha256(folder / WEIGHTS_FILE) == weights:
        remember_push(folder, repo, weights)  # a run that is about to go on will change them
        return True
    return False


def _read_pushed(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / PUSHED_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _matching(files: list[str], patterns: Collection[str]) -> list[str]:
    return [name for name in sorted(files) if any(fnmatchcase(name, pattern) for pattern in patterns)]
