"""Uploads a model to the Hub, and nothing else that lies in its folder."""

import tempfile
from pathlib import Path

from huggingface_hub import HfApi, ModelCard, get_token
from huggingface_hub.utils import validate_repo_id

from ..errors import UserError
from .card import PLACEHOLDER, Evaluation, task_of
from .conversion import save_converted
from .loading import open_model
from .stored import LM_FOLDER


def check_access(repo: str) -> None:
    """What can be known before a long run and without a request."""
    try:
        validate_repo_id(repo)
    except ValueError:
        raise UserError(f"{repo!r} is not a Hub repository; write it as name or owner/name") from None
    if get_token() is None:
        raise UserError("pushing needs a Hub token; run `hf auth login` or set HF_TOKEN")


def publish(folder: str | Path, repo: str, private: bool = True, evaluation: Evaluation | None = None) -> str:
    """Pushes weights, config, preprocessor, card and code in one commit, and returns the repository's address.

    A repository that exists keeps its visibility, but not an earlier language model.
    `evaluation` joins the results of the uploaded card.
    """
    check_access(repo)
    saved, api = open_model(folder), HfApi()
    if not saved.stored.is_local:
        raise UserError(f"{folder} is not a local model; `hf-d2v convert` fetches one from the Hub")
    with tempfile.TemporaryDirectory() as scratch:
        # Saved anew, so that the code is this version's and no log, checkpoint or stray file can go along.
        save_converted(saved, Path(scratch), repo.rpartition("/")[2])
        own = None if saved.facts else saved.stored.file("README.md")
        card = ModelCard.load(own or Path(scratch, "README.md"), ignore_metadata_errors=True)
        if evaluation:
            new = evaluation.results(task_of(saved.config))
            same = {result.unique_identifier for result in new}
            card.data.eval_results = [r for r in card.data.eval_results or [] if r.unique_identifier not in same] + new
            card.data.model_name = card.data.model_name or repo.rpartition("/")[2]
        try:
            address = api.create_repo(repo, private=private, exist_ok=True)
            card.text = card.text.replace(PLACEHOLDER, f'repository = "{address.repo_id}"')
            card.save(Path(scratch, "README.md"))
            api.upload_folder(
                repo_id=address.repo_id,
                folder_path=scratch,
                commit_message="Upload with hf-d2v",
                delete_patterns=f"{LM_FOLDER}/*",
            )
        except Exception as error:  # the Hub client passes on whatever its HTTP library raises
            raise UserError(
                f"the upload to {repo} failed ({' '.join(str(error).split()) or type(error).__name__}); "
                f"{folder} is unchanged, and `hf-d2v push` can be repeated"
            ) from None
    return str(address)
