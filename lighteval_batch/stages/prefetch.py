"""Downloads what a run reads from the Hub, for nodes that have no internet."""

from lighteval_batch.backends.checkpoints import HubCheckpoint
from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.tasks.task import load_tasks


def prefetch(manifest: Manifest) -> list[str]:
    """Returns the ids of the datasets and models that are now in the Hub's local cache."""
    fetched = [
        task.config.hf_repo for task in load_tasks(manifest, to_run=False) if task.entry.revision
    ]
    for model in manifest.models_and_judge:
        config = model.model_args
        if config.is_sweep:
            continue
        files = ModelFiles(config, manifest.cache_dir_of(model))
        for checkpoint, weights in files.needed():
            if isinstance(checkpoint, HubCheckpoint):
                checkpoint.local_folder(weights=weights)
                fetched.append(checkpoint.repo_id)
    return list(dict.fromkeys(fetched))
