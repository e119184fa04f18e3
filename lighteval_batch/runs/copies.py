"""A run that was copied or moved writes where it now is."""

import os
import re

from lighteval_batch.config.export_targets import SERVICES, Target
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.storage.folder import Folder


def output_dir_of(run: Folder) -> str:
    """A run that is in no `runs` folder holds its own outputs."""
    return re.sub(r"/runs/[^/]+$", "", run.url)


def relocated(manifest: Manifest, run: Folder) -> Manifest:
    """What was in output_dir moves with it. Exports to files outside it are left out."""
    old, new = Folder(manifest.output_dir), Folder(output_dir_of(run))
    if old.url == new.url or _identity(old) == _identity(new):
        return manifest

    def moved(place: str) -> str | None:
        is_inside = f"{place}/".startswith(f"{old.url}/")
        return new.url + place.removeprefix(old.url) if is_inside else None

    exports = [
        str(Target(kind, own))
        for kind, place in map(Target.parse, manifest.exports)
        if (own := place if kind in SERVICES else moved(place)) is not None
    ]
    cache_dir = moved(manifest.cache_dir or "")
    if not (cache_dir and Folder(cache_dir).folders()):
        cache_dir = manifest.cache_dir
    places = {"output_dir": new.url, "cache_dir": cache_dir, "exports": exports}
    return manifest.model_copy(update=places)


def _identity(folder: Folder) -> tuple[object, str]:
    """The same for every spelling of it."""
    return folder.fs.protocol, os.path.realpath(folder.path) if folder.is_local else folder.path
