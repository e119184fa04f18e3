"""Keeps whoever may write answers or results from thereby running code, or being sent a key."""

import json
import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from lighteval_batch.config.endpoint_model import EndpointModelConfig
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.text import is_url
from lighteval_batch.config.task_entries import IMPORTED, LM_EVAL
from lighteval_batch.config.task_files import lm_eval_files
from lighteval_batch.errors import InputError


def refuse_stored_code(manifest: Manifest, *other_folders: str) -> None:
    """Raises InputError if the manifest would run code from its output or cache folders."""
    caches = map(manifest.cache_dir_of, manifest.models_and_judge)
    folders = dict.fromkeys([manifest.output_dir, *caches, *other_folders])
    for code in _code_of(manifest):
        for folder in folders:
            if _is_inside(code, folder):
                raise InputError(
                    f"{code} would be run as code, and it is inside {folder}. Nothing in "
                    "output_dir or cache_dir is executed: move it, or choose another folder."
                )


def refuse_more_code(
    stored: Manifest,
    trusted: Manifest,
    *,
    stored_sources: Iterable[str] = (),
    trusted_sources: Iterable[str] = (),
) -> None:
    """Raises InputError if a stored run allows more than the user's manifest does.

    A run's record is in output_dir, which others may be able to write. Each side may have
    more sources of remote code than its manifest names.
    """
    allowed = [*code_sources(trusted), *trusted_sources]
    if (
        stored.custom_tasks != trusted.custom_tasks
        or stored.allow_code_execution > trusted.allow_code_execution
        or not _loaders(stored) <= _loaders(trusted)
        or not all(
            any(_is_named_by(source, pattern) for pattern in allowed)
            for source in [*code_sources(stored), *stored_sources]
        )
    ):
        raise InputError(
            f"The run in {trusted.output_dir} names code that its manifest does not. Plan it again."
        )
    if added := _destinations(stored) - _destinations(trusted):
        raise InputError(
            f"The run in {trusted.output_dir} would send keys or data where its manifest does not "
            f"({added.pop()[0]}). Plan it again."
        )


def _loaders(manifest: Manifest) -> set[str]:
    """Lists each model's program and the arguments for its engine, which can name code."""
    found = set()
    for model in manifest.models_and_judge:
        passed_on = {"model_loading_kwargs", *(model.model_args.model_extra or ())}
        arguments = model.model_args.model_dump(mode="json", include=passed_on)
        program = model.image, model.python, model.executor
        found.add(json.dumps([*program, arguments], sort_keys=True))
    return found


def _destinations(manifest: Manifest) -> set[tuple[object, ...]]:
    """Lists where requests and results go, each after the names of its settings."""
    found: set[tuple[object, ...]] = {("exports", target) for target in manifest.exports}
    if manifest.push_to_hub:
        found.add(("push_to_hub", manifest.hub_results_org, manifest.public))
    for config in (model.model_args for model in manifest.models_and_judge):
        if isinstance(config, EndpointModelConfig):
            found.add(("base_url, api_key_env", config.base_url, config.api_key_env))
    return found


def _code_of(manifest: Manifest) -> Iterator[str]:
    for location in manifest.custom_tasks:
        if not location.startswith(IMPORTED):
            files = Path(location).glob("*") if os.path.isdir(location) else [Path(location)]
            yield from (str(file) for file in files if file.suffix.lower() == ".py")
    if any(entry.name.startswith(LM_EVAL) for entry in manifest.tasks):
        yield from map(str, lm_eval_files(manifest.custom_tasks))  # they can name functions
    yield from (source for source in code_sources(manifest) if _is_place(source))


def code_sources(manifest: Manifest) -> Iterator[str]:
    """Yields the models and tokenizers, or globs of them, whose own code may run."""
    for config in (model.model_args for model in manifest.models_and_judge):
        if config.trust_remote_code:
            yield "/".join(filter(None, [config.model_name, config.subfolder]))
            yield from filter(None, [config.tokenizer])


def _is_place(source: str) -> bool:
    """Tells whether a source is a path or URL, as against a Hub id."""
    return is_url(source) or os.path.isabs(source)


def _is_inside(code: str, folder: str) -> bool:
    """Tells whether code is in a folder, by its name or a link's target. `code` may be a glob."""
    for inner, outer in zip(_spellings(code), _spellings(folder), strict=True):
        if "**" in inner:  # it stands for any number of folders
            inner = (*inner[: inner.index("**")], *["*"] * len(outer))
        if len(inner) >= len(outer) and all(map(_matches, outer, inner)):
            return True
    return False


def _is_named_by(source: str, pattern: str) -> bool:
    path, wanted = ("/".join(_spellings(place)[0]) for place in (source, pattern))
    return _matches(path, wanted.replace("**/", "*"))


def _matches(part: str, pattern: str) -> bool:
    return fnmatchcase(part, pattern.replace("[", "[[]"))


def _spellings(place: str) -> list[tuple[str, ...]]:
    scheme, _, path = place.rpartition("://")
    is_local = scheme.rpartition("::")[2] in ("", "file", "local")
    if is_local and _is_place(place):
        return [Path(os.path.abspath(path)).parts, Path(os.path.realpath(path)).parts]
    # Without the scheme, since one store has several: s3 and s3a, gs and gcs.
    return [("remote", *Path(os.path.normpath(path)).parts)] * 2
