"""Downloads what a run reads from the Hub, for nodes that have no internet."""

from collections.abc import Iterator

from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.errors import IncompleteError, InputError
from lighteval_batch.models.checkpoints import HubCheckpoint, open_checkpoint
from lighteval_batch.models.model_files import ModelFiles
from lighteval_batch.tasks.loading import load_tasks


def prefetch(manifest: Manifest) -> list[str]:
    """Returns the ids of the datasets and models that are now in the Hub's local cache."""
    fetched = [
        task.config.hf_repo for task in load_tasks(manifest, to_run=False) if task.entry.revision
    ]
    skipped = []
    for model in manifest.models_and_judge:
        for entry in model.each_revision():
            try:
                fetched += _fetch(entry, manifest.cache_dir_of(entry))
            except InputError as error:
                if not model.revisions:
                    raise
                skipped.append(f"{entry.name} was skipped: {error}")
    if skipped:
        raise IncompleteError("\n".join([*skipped, "All else was fetched."]))
    return list(dict.fromkeys(fetched))


def _fetch(model: ModelEntry, cache_dir: str) -> Iterator[str]:
    config, needed = model.model_args, []
    if not config.is_sweep:
        needed = ModelFiles(config, cache_dir).needed()
    elif config.tokenizer:  # what a glob matches is not on the Hub, but its tokenizer may be
        tokenizer = open_checkpoint(config.tokenizer, config.tokenizer_revision, None, cache_dir)
        needed = [(tokenizer, False)]
    for checkpoint, weights in needed:
        if isinstance(checkpoint, HubCheckpoint):
            checkpoint.local_folder(weights=weights)
            yield checkpoint.repo_id
