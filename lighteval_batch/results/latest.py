"""Finds the results that a location stands for: a file, or each model's latest below a folder."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import override

from lighteval_batch.config.parsing.text import absolute, natural_order
from lighteval_batch.config.policy.secrets import refuse_secret
from lighteval_batch.errors import InputError, some
from lighteval_batch.results.groups import averages, groups_of
from lighteval_batch.results.paths import RESULTS_FILE
from lighteval_batch.results.reading import Results, reading
from lighteval_batch.results.schema import Scores
from lighteval_batch.storage.folder import Folder, in_parallel, safe_path

logger = logging.getLogger(__name__)

_MILLISECOND = len("2025-01-01T00-00-00.000")
type Read = Callable[[str], Results]


def find_results(location: str, read: Read = Results.read) -> list[Results]:
    """Returns a file, or the latest of each model below a folder, step-2 before step-10."""
    return _latest(_read_below(location, read, _read_newest))


def each_folders_latest(location: str) -> list[Results]:
    """Returns what `find_results` does, and also models of one name in different folders."""
    by_folder = defaultdict(list)
    for results in _read_below(location, Results.read, _read_newest):
        by_folder[results.url.rpartition("/")[0]].append(results)
    folders = sorted(by_folder, key=natural_order)
    return [results for folder in folders for results in _latest(by_folder[folder])]


def latest_scores(location: str, read: Read = Results.read) -> list[Results]:
    """Returns each model's latest results, with the tasks that only its earlier runs have."""
    found = _read_below(location, read, _read_all)
    by_name = defaultdict(list)
    for results in reversed(found):
        by_name[results.model_name].append(results)
    namesakes = Counter(results.model_name for results in _latest(found))

    def with_earlier(newest: Results) -> Results:
        # A name can pass to other weights, or be shared by models of one manifest.
        by_weights = namesakes[newest.model_name] == 1
        others = by_name[newest.model_name]
        alike = [other for other in others if _are_alike(newest, other, by_weights=by_weights)]
        return combined([newest, *alike])

    return list(map(with_earlier, _latest(found)))


def _are_alike(one: Results, other: Results, *, by_weights: bool) -> bool:
    """Tells whether two runs may be of one model. A file may record no hash, or only one."""
    first, second = (
        {general.model_hash, general.model_sha if by_weights else None} - {None, ""}
        for general in (one.general, other.general)
    )
    return bool(first & second) or not (first and second)


def results_in(locations: list[str]) -> list[Results]:
    """Returns the latest scores in all these locations, each file once."""
    found: dict[str, Results] = {}
    for results in chain.from_iterable(map(latest_scores, locations)):
        if results.url not in found or len(results.tasks) > len(found[results.url].tasks):
            found[results.url] = results
    return list(found.values())


def one_models_results(location: str) -> Results:
    """Returns the latest results in a location, which must hold one model's only."""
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
    """Returns what `read_folder` reads of each folder below the location, the oldest first."""
    refuse_secret("RESULTS", location)
    folder = Folder(absolute(location))
    with reading(folder.url):
        if folder.url.endswith(".json") or folder.is_file():
            return [read(folder.url)]
        below = folder / "results" if folder.exists("results") else folder
        paths = [path for path in below.walk() if RESULTS_FILE.fullmatch(path.rpartition("/")[2])]
    if not paths:
        raise InputError(f"{folder.url} is no results file, and no folder that holds any.")
    by_folder = [list(files) for _, files in groupby(sorted(paths), lambda p: p.rpartition("/")[0])]
    found = in_parallel(lambda files: read_folder(list(map(below.url_of, files)), read), by_folder)
    return sorted(chain(*found), key=lambda results: results.date)


def _latest(oldest_first: list[Results]) -> list[Results]:
    # Models of one name in one manifest have attempts a microsecond apart.
    latest = {run.model_name: run.attempt_date[:_MILLISECOND] for run in oldest_first}
    kept = {
        (run.model_name, run.attempt_date, run.url.rpartition("/")[0]): run
        for run in oldest_first
        if run.attempt_date[:_MILLISECOND] == latest[run.model_name]
    }
    return sorted(kept.values(), key=lambda results: natural_order(results.model_name))


def _read_newest(urls: list[str], read: Read) -> list[Results]:
    """Reads a folder's files. If it is one model's, years of its nightly results are skipped."""
    newest = read(urls[-1])
    folder = newest.url.rpartition("/")[0]
    is_models = folder.endswith(f"/{safe_path(newest.model_name)}")
    first = f"{folder}/results_{newest.attempt_date[:_MILLISECOND]}" if is_models else ""
    return [newest, *(read(url) for url in urls[:-1] if url >= first)]


def _read_all(urls: list[str], read: Read) -> list[Results]:
    """Reads a folder's files, and drops those whose every score has a later one."""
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
    model_hash = str(results.general.model_hash)
    return [(results.model_name, model_hash, row) for row in (*results.tasks, *results.suites)]


@dataclass(frozen=True, eq=False)
class Combined(Results):
    """A model's latest score of each task, from several files. Its URL is the newest one's."""

    sources: dict[str, Results]  # by task or average

    @property
    @override
    def files(self) -> list[Results]:
        return list(dict.fromkeys(self.sources.values()))

    @override
    def source(self, task: str) -> Results:
        return self.sources.get(task, self)


def combined(newest_first: list[Results]) -> Results:
    """Joins a model's files, and takes the averages anew over the tasks of them all."""
    newest = newest_first[0]
    sources: dict[str, Results] = {}
    for results in newest_first:
        sources |= {task: results for task in results.tasks if task not in sources}
    scores = {task: source.content.results[task] for task, source in sources.items()}
    suites = _current_suites(newest_first, scores)
    if len(sources) == len(newest.tasks) and len(suites) == len(newest.suites):
        return newest
    configs = {task: source.tasks[task] for task, source in sources.items()}
    of_parts = {part: sources[task] for task in sources for part in configs[task].parts}
    parts = {part: source.content.results[part] for part, source in of_parts.items()}
    content = newest.content.model_copy()
    content.results, content.config_tasks = scores | parts | averages(scores, configs), configs
    content.summary_tasks = {task: source.content.summary(task) for task, source in sources.items()}
    content.results |= {key: file.content.results.get(key, {}) for key, file in suites.items()}
    content.config_suites = {key: file.suites[key] for key, file in suites.items()}
    return Combined(newest.url, content, sources | of_parts | dict(_whole_groups(sources)) | suites)


def _current_suites(newest_first: list[Results], scores: dict[str, Scores]) -> dict[str, Results]:
    """Returns the latest file of each suite, unless a member has had another score since."""
    files: dict[str, Results] = {}
    for results in newest_first:
        files |= {key: results for key in results.suites if key not in files}
    return {
        key: file
        for key, file in files.items()
        if all(
            scores.get(task, {}).get(metric) == file.content.results.get(task, {}).get(metric)
            for task, metric in file.suites[key].shares
        )
    }


def _whole_groups(sources: dict[str, Results]) -> Iterator[tuple[str, Results]]:
    """Yields each group whose tasks all come from one file, with that file."""
    files: dict[str, set[Results]] = {}
    for task, results in sources.items():
        for group in groups_of(task, results.tasks[task]):
            files.setdefault(group, set()).add(results)
    return ((group, found.pop()) for group, found in files.items() if len(found) == 1)
