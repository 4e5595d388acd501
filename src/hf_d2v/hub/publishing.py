"""Uploads a model to the Hub, and nothing else that lies in its folder."""

import logging
import tempfile
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCard

from ..errors import UserError
from .card import PLACEHOLDER, add_evaluation, task_of
from .conversion import save_converted
from .destination import Destination, check_access, remember_push, sha256
from .evaluation import Evaluation
from .loading import open_model
from .stored import WEIGHTS_FILE, one_line

logger = logging.getLogger(__name__)


def publish(
    folder: str | Path, repo: str, private: bool = True, evaluation: Evaluation | None = None, overwrite: bool = False
) -> str:
    """Pushes weights, config, preprocessor, language model, card, licence and code to the Hub in one commit.

    Args:
        folder: A local model. It gets a `pushed.json`, by which a later push knows the repository for its own.
        repo: `name` or `owner/name`. It is created if need be.
        private: If true, a public repository is refused. If false, a private one is made public.
        evaluation: Scores to add to the uploaded card.
        overwrite: Whether to replace a model that `folder` did not push.

    Returns:
        The repository's address.
    """
    saved = open_model(folder)
    if not saved.stored.is_local:
        raise UserError(f"{folder} is not a local model; `hf-d2v convert` fetches one from the Hub")
    destination = check_access(repo, folder, private, overwrite)
    name = repo.rpartition("/")[2]
    with tempfile.TemporaryDirectory() as scratch:
        # Saved anew, so that the code is this version's and no log, checkpoint or stray file can go along.
        upload = Path(scratch)
        save_converted(saved, upload, name)
        own_card = None if saved.facts else saved.stored.file("README.md")
        card = ModelCard.load(own_card or upload / "README.md", ignore_metadata_errors=True)
        if evaluation:
            add_evaluation(card, evaluation, task_of(saved.config), name)
        card.text = card.text.replace(PLACEHOLDER, f'repository = "{destination.repo}"')
        card.save(upload / "README.md")
        try:
            _commit(upload, destination)
            remember_push(saved.stored.path, destination.repo, sha256(upload / WEIGHTS_FILE))
            if destination.is_private and not private:
                HfApi().update_repo_settings(destination.repo, private=False)
                logger.info("%s is now public.", destination.repo)
        except Exception as error:  # the Hub client passes on whatever its HTTP library raises
            raise UserError(
                f"the upload to {repo} failed ({one_line(error)}); "
                f"the model in {folder} is unchanged, and `hf-d2v push` can be repeated"
            ) from None
    return destination.url


def _commit(upload: Path, destination: Destination) -> None:
    """Adds the files of `upload` and deletes the stale ones, unless the repository has changed since it was checked."""
    files = {path.relative_to(upload).as_posix(): path for path in sorted(upload.rglob("*")) if path.is_file()}
    stale = [name for name in destination.replaceable if name not in files]
    additions = [CommitOperationAdd(name, path) for name, path in files.items()]
    deletions = [CommitOperationDelete(name) for name in stale]
    HfApi().create_commit(
        destination.repo,
        [*additions, *deletions],
        commit_message="Upload with hf-d2v",
        parent_commit=destination.commit,
    )
    if stale:
        logger.info("Deleted from %s, with the earlier model: %s.", destination.repo, ", ".join(stale))
