"""Files from the Hugging Face Hub, or from its local cache when it is out of reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from lighteval_batch.errors import EvaluationError, InputError

type Kind = Literal["model", "dataset"]


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository. Only the files that were fetched are in `folder`."""

    repo_id: str
    kind: Kind
    folder: Path

    @classmethod
    def open(cls, repo_id: str, kind: Kind, revision: str | None, patterns: Sequence[str]) -> Self:
        from huggingface_hub import constants, errors, snapshot_download

        try:
            folder = snapshot_download(
                str(repo_id),
                repo_type=kind,
                revision=revision,
                allow_patterns=list(patterns),
                local_files_only=constants.HF_HUB_OFFLINE,
            )
        except (errors.HFValidationError, errors.HfHubHTTPError, OSError) as error:
            # Kubernetes tries a job again after exit code 1, and never after 2.
            response = getattr(error, "response", None) or getattr(
                error.__cause__, "response", None
            )
            if (status := getattr(response, "status_code", 0)) == 429 or status >= 500:
                message = f"The Hub answered {status} for the {kind} {repo_id!r}. Try again later."
                raise EvaluationError(message) from error
            raise InputError(_why_not(repo_id, kind, revision, error)) from error
        return cls(repo_id, kind, Path(folder))

    @property
    def commit(self) -> str:
        return self.folder.name

    def fetch(self, patterns: Sequence[str]) -> None:
        self.open(self.repo_id, self.kind, self.commit, patterns)

    def file_sizes(self) -> dict[str, int]:
        """Every file of the commit, fetched or not."""
        from huggingface_hub import errors, get_cached_repo_tree

        try:
            tree = get_cached_repo_tree(self.repo_id, repo_type=self.kind, revision=self.commit)
        except errors.CachedRepoTreeNotFoundError:
            # Offline, on a cache that another tool filled file by file.
            files = (path for path in self.folder.rglob("*") if path.is_file())
            return {str(path.relative_to(self.folder)): path.stat().st_size for path in files}
        return {file.path: file.size for file in tree}


def _why_not(repo_id: str, kind: Kind, revision: str | None, error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        return f"The {kind} {repo_id!r} has no revision {revision!r}. Check its branches and tags."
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
