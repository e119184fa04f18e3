"""Finds the results that a file's or a folder's name stands for."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, override

from lighteval_batch.config.parsing.text import absolute, natural_order
from lighteval_batch.config.policy.secrets import refuse_secret
from lighteval_batch.errors import InputError, some
from lighteval_batch.results.groups import averages, groups_of
from lighteval_batch.results.paths import RESULTS_FILE
from lighteval_batch.results.reading import Results, reading
from lighteval_batch.storage.folder import Folder, in_parallel, safe_path

logger = logging.getLogger(__name__)

_MILLISECOND = len("2025-01-01T00-00-00.000")
type Read = Callable[[str], Results]


def find_results(location: str, read: Read = Results.read) -> list[Results]:
    """A file, or the latest of each model below a folder, step-2 before step-10."""
    return _latest(_read_below(location, read, _read_newest))


def latest_scores(location: str, read: Read = Results.read) -> list[Results]:
    """The same, each with the tasks that only its model's earlier runs have."""
    found = _read_below(location, read, _read_all)
    by_name = defaultdict(list)
    for results in reversed(found):
        by_name[results.model_name].append(results)
    namesakes = Counter(results.model_name for results in _latest(found))

    def with_earlier(newest: Results) -> Results:
        # A name can pass to other weights, or be shared by models of one manifest.
        key = "model_hash" if namesakes[newest.model_name] > 1 else "model_sha"
        alike = [other for other in by_name[newest.model_name] if _are_alike(newest, other, key)]
        return combined([newest, *alike])

    return list(map(with_earlier, _latest(found)))


def _are_alike(one: Results, other: Results, key: str) -> bool:
    """Whether two runs may be of the same weights. A file may record no hash, or only one."""
    first, second = (
        {own.general.get(k) for k in (key, "model_hash")} - {None, ""} for own in (one, other)
    )
    return bool(first & second) or not (first and second)


def results_in(locations: list[str]) -> list[Results]:
    """Each once, however many of them hold it."""
    found: dict[str, Results] = {}
    for own in chain.from_iterable(map(latest_scores, locations)):
        found[own.url] = max(found.get(own.url, own), own, key=lambda results: len(results.tasks))
    return list(found.values())


def one_models_results(location: str) -> Results:
    found = find_results(location)
    if len(found) > 1:
        raise InputError(
            f"{location} holds results of {some([results.model_name for results in found])}. "
            f"Name one model's folder or file, such as {found[-1].url}."
        )
    return found[0]


def _read_below(
    location: str, read: Read, read_folder: Callable[[list[str], Read], list[Results]]
) -> list[Results]:
    """The oldest first."""
    refuse_secret("RESULTS", location)
    folder = Folder(absolute(location))
    with reading(folder.url):
        if folder.url.endswith(".json") or folder.is_file():
            return [read(folder.url)]
        below = folder / "results" if folder.exists("results") else folder
        paths = [path for path in below.walk() if RESULTS_FILE.fullmatch(path.rpartition("/")[2])]
    if not paths:
        raise InputError(f"{folder.url} is no results file, and no folder that holds any.")
    by_folder = [list(own) for _, own in groupby(sorted(paths), lambda p: p.rpartition("/")[0])]
    found = in_parallel(lambda own: read_folder(list(map(below.url_of, own)), read), by_folder)
    return sorted(chain(*found), key=lambda results: results.date)


def _latest(oldest_first: list[Results]) -> list[Results]:
    # Models of one name in one manifest have attempts a microsecond apart.
    latest = {own.model_name: own.attempt_date[:_MILLISECOND] for own in oldest_first}
    kept = {
        (own.model_name, own.attempt_date, own.url.rpartition("/")[0]): own
        for own in oldest_first
        if own.attempt_date[:_MILLISECOND] == latest[own.model_name]
    }
    return sorted(kept.values(), key=lambda results: natural_order(results.model_name))


def _read_newest(urls: list[str], read: Read) -> list[Results]:
    """Of one folder. Years of a model's nightly results are not all read, if it is the model's."""
    newest = read(urls[-1])
    folder = newest.url.rpartition("/")[0]
    is_own = folder.endswith(f"/{safe_path(newest.model_name)}")
    first = f"{folder}/results_{newest.attempt_date[:_MILLISECOND]}" if is_own else ""
    return [newest, *(read(url) for url in urls[:-1] if url >= first)]


def _read_all(urls: list[str], read: Read) -> list[Results]:
    """Of one folder, less those whose every score has a later one."""
    found = _read_newest(urls, read)
    seen = set(chain.from_iterable(map(_scored, found)))
    for url in sorted(set(urls) - {results.url for results in found}, reverse=True):
        try:
            results = read(url)
        except InputError as error:
            logger.warning("An earlier run is left out. %s", error)
            continue
        if not seen.issuperset(scored := _scored(results)):
            seen.update(scored)
            found.append(results)
    return found


def _scored(results: Results) -> list[tuple[str, str, str]]:
    model_hash = str(results.general.get("model_hash"))
    return [(results.model_name, model_hash, task) for task in results.tasks]


@dataclass(frozen=True, eq=False)
class Combined(Results):
    """It has the newest file's URL and `config_general`."""

    sources: dict[str, Results]  # by task or average

    @property
    @override
    def files(self) -> list[Results]:
        return list(dict.fromkeys(self.sources.values()))

    @override
    def source(self, task: str) -> Results:
        return self.sources.get(task, self)


def combined(newest_first: list[Results]) -> Results:
    """Averages are made anew, over the tasks of all the files."""
    newest = newest_first[0]
    sources: dict[str, Results] = {}
    for results in newest_first:
        sources |= {task: results for task in results.tasks if task not in sources}
    if len(sources) == len(newest.tasks):
        return newest
    data: dict[str, Any] = {
        name: {task: (own.data.get(name) or {}).get(task, {}) for task, own in sources.items()}
        for name in ("results", "config_tasks", "summary_tasks")
    }
    data["results"] |= averages(data["results"], data["config_tasks"])
    return Combined(newest.url, newest.data | data, sources | dict(_whole_groups(sources)))


def _whole_groups(sources: dict[str, Results]) -> Iterator[tuple[str, Results]]:
    """Those whose tasks all come from one file, with that file."""
    files: dict[str, set[Results]] = {}
    for task, results in sources.items():
        for group in groups_of(task, results.tasks[task]):
            files.setdefault(group, set()).add(results)
    return ((group, own.pop()) for group, own in files.items() if len(own) == 1)
