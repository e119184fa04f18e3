"""Finds the results that a file's or a folder's name stands for."""

from collections.abc import Callable
from itertools import chain, groupby

from lighteval_batch.analysis.paths import RESULTS_FILE
from lighteval_batch.analysis.results import Results, reading
from lighteval_batch.config.secrets import refuse_secret
from lighteval_batch.config.text import absolute, natural_order
from lighteval_batch.errors import InputError, some
from lighteval_batch.storage import Folder, in_parallel, safe_path

_MILLISECOND = len("2025-01-01T00-00-00.000")
type Read = Callable[[str], Results]


def find_results(location: str, read: Read = Results.read) -> list[Results]:
    """A file, or the latest of each model below a folder, step-2 before step-10."""
    refuse_secret("RESULTS", location)
    folder = Folder(absolute(location))
    with reading(folder.url):
        if folder.url.endswith(".json") or folder.is_file():
            return [read(folder.url)]
        below = folder / "results" if folder.exists("results") else folder
        paths = [path for path in below.walk() if RESULTS_FILE.fullmatch(path.rpartition("/")[2])]
    by_folder = [list(own) for _, own in groupby(sorted(paths), lambda p: p.rpartition("/")[0])]
    newest = in_parallel(lambda own: _read_newest(list(map(below.url_of, own)), read), by_folder)
    found = sorted(chain(*newest), key=lambda results: results.date)
    if not found:
        raise InputError(f"{folder.url} is no results file, and no folder that holds any.")
    # Models of one name in one manifest have dates a microsecond apart.
    latest = {results.model_name: results.date[:_MILLISECOND] for results in found}
    kept = [own for own in found if own.date[:_MILLISECOND] == latest[own.model_name]]
    return sorted(kept, key=lambda results: natural_order(results.model_name))


def results_in(locations: list[str]) -> list[Results]:
    """Each file once, however many of them hold it."""
    return list({own.url: own for place in locations for own in find_results(place)}.values())


def one_models_results(location: str) -> Results:
    found = find_results(location)
    if len(found) > 1:
        raise InputError(
            f"{location} holds results of {some([results.model_name for results in found])}. "
            f"Name one model's folder or file, such as {found[-1].url}."
        )
    return found[0]


def _read_newest(urls: list[str], read: Read) -> list[Results]:
    """Of one folder. Years of a model's nightly results are not all read, if it is the model's."""
    newest = read(urls[-1])
    is_own = newest.url.rpartition("/")[0].endswith(f"/{safe_path(newest.model_name)}")
    others = [url for url in urls[:-1] if not is_own or newest.date[:_MILLISECOND] in url]
    return [newest, *map(read, others)]
