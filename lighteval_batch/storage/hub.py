"""Files from the Hugging Face Hub, or from its local cache when it is out of reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import tenacity

from lighteval_batch.errors import EvaluationError, InputError, describe

type RepoType = Literal["model", "dataset"]

TRIES = 4
FIRST_RETRY_SECONDS = 1


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository. Only the files that were fetched are in `folder`."""

    repo_id: str
    kind: RepoType
    folder: Path

    @classmethod
    def open(
        cls, repo_id: str, kind: RepoType, revision: str | None, patterns: Sequence[str]
    ) -> Self:
        from huggingface_hub import constants, errors, snapshot_download

        # The library retries the download of a file, but not the listing that comes before it.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: _outage(error) is not None),
            stop=tenacity.stop_after_attempt(TRIES),
            wait=tenacity.wait_exponential(FIRST_RETRY_SECONDS),
            reraise=True,
        )
        try:
            folder = retrying(
                snapshot_download,
                str(repo_id),
                repo_type=kind,
                revision=revision,
                allow_patterns=list(patterns),
                local_files_only=constants.HF_HUB_OFFLINE,
            )
        except Exception as error:
            # Kubernetes tries a job again after exit code 1, and never after 2.
            if outage := _outage(error):
                message = f"Cannot fetch the {kind} {repo_id!r}: {outage}. Try again later."
                raise EvaluationError(message) from error
            if isinstance(error, errors.HFValidationError | OSError):
                raise InputError(_why_not(repo_id, kind, revision, error)) from error
            raise
        return cls(repo_id, kind, Path(folder))

    @property
    def commit(self) -> str:
        return self.folder.name

    def fetch(self, patterns: Sequence[str]) -> None:
        self.open(self.repo_id, self.kind, self.commit, patterns)

    def file_sizes(self) -> dict[str, int]:
        """Returns the size of every file of the commit, fetched or not."""
        from huggingface_hub import errors, get_cached_repo_tree

        try:
            tree = get_cached_repo_tree(self.repo_id, repo_type=self.kind, revision=self.commit)
        except errors.CachedRepoTreeNotFoundError:
            # Offline, on a cache that another tool filled file by file.
            files = (path for path in self.folder.rglob("*") if path.is_file())
            return {str(path.relative_to(self.folder)): path.stat().st_size for path in files}
        return {file.path: file.size for file in tree}


def _outage(error: BaseException | None) -> str | None:
    """Says what went wrong, if it may pass. The library reports most of these as a missing file."""
    if error is None:
        return None
    status = getattr(getattr(error, "response", None), "status_code", 0)
    if status in (408, 429) or status >= 500:
        return f"the Hub answered {status}"
    # By name, since the library's releases differ in which HTTP client they use.
    is_lost = any(base.__name__ == "TransportError" for base in type(error).__mro__)
    if is_lost or str(error).startswith("Consistency check failed"):
        return f"the connection to the Hub failed ({describe(error)})"
    return _outage(error.__cause__)


def _why_not(repo_id: str, kind: RepoType, revision: str | None, error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        return f"The {kind} {repo_id!r} has no revision {revision!r}. Check its branches and tags."
    if isinstance(error, errors.GatedRepoError):
        return (
            f"The {kind} {repo_id!r} is gated. Ask for access on its page on the Hub, and set "
            "HF_TOKEN to a token of that account."
        )
    if isinstance(error, errors.HFValidationError | errors.RepositoryNotFoundError):
        reason = "the Hub has none of that name that you may read"
    else:
        cause = str(error).strip().partition("\n")[0]
        reason = f"it could not be fetched from the Hub ({cause})"
    mirror = ", or set datasets_dir to a mirror" if kind == "dataset" else ""
    return (
        f"Cannot find the {kind} {repo_id!r}: it is no local path, and {reason}. "
        f"Check the spelling, or set HF_TOKEN for a private or gated {kind}{mirror}."
    )
