"""Downloads what a run reads from the Hub, for nodes that have no internet."""

from lighteval_batch.backends.checkpoints import HubCheckpoint
from lighteval_batch.backends.model_files import ModelFiles
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.models import is_glob
from lighteval_batch.tasks.task import load_tasks


def prefetch(manifest: Manifest) -> list[str]:
    """Returns the ids of the datasets and models that are now in the Hub's local cache."""
    fetched = [task.config.hf_repo for task in load_tasks(manifest) if task.entry.revision]
    for model in manifest.models:
        config = model.model_args
        if is_glob(config.model_name):
            continue
        files = ModelFiles(config, manifest.cache_dir_of(model))
        if isinstance(files.weights, HubCheckpoint):
            files.weights.local_folder(weights=True)
            fetched.append(config.model_name)
        if config.tokenizer and isinstance(files.tokenizer_files, HubCheckpoint):
            files.tokenizer_files.local_folder(weights=False)
            fetched.append(config.tokenizer)
    return list(dict.fromkeys(fetched))
