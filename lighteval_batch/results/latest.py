"""Finds the results that a location stands for: a file, or each model's latest below a folder."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, groupby
from typing import override

from lighteval_batch.config.parsing.text import absolute, natural_order
from lighteval_batch.config.policy.secrets import refuse_secret
from lighteval_batch.errors import InputError, some
from lighteval_batch.results.groups import averages, groups_of
from lighteval_batch.results.health import Health
from lighteval_batch.results.paths import RESULTS_FILE
from lighteval_batch.results.reading import Results, reading
from lighteval_batch.storage.folder import Folder, in_parallel, safe_path

logger = logging.getLogger(__name__)

_MILLISECOND = len("2025-01-01T00-00-00.000")
_SIZES = {"effective_num_docs", "full_num_docs", "parts"}
type Read = Callable[[str], Results]


def find_results(location: str, read: Read = Results.read) -> list[Results]:
    """Returns a file, or the latest of each model below a folder, step-2 before step-10."""
    return _latest_whole(_read_below(location, read, _read_to_whole))


def each_folders_latest(location: str) -> list[Results]:
    """Returns what `find_results` does, and also models of one name in different folders."""
    by_folder = defaultdict(list)
    for results in _read_below(location, Results.read, _read_to_whole):
        by_folder[results.url.rpartition("/")[0]].append(results)
    folders = sorted(by_folder, key=natural_order)
    return [results for folder in folders for results in _latest_whole(by_folder[folder])]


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


@dataclass(frozen=True, eq=False)
class StandIn(Results):
    """A full run's results, in place of those of a later attempt at the same that stopped early."""

    stopped: Results

    @property
    @override
    def attempt_date(self) -> str:
        return self.stopped.attempt_date


def _latest_whole(oldest_first: list[Results]) -> list[Results]:
    """Returns each model's latest results, but a full run's where they only estimate those."""

    def whole(latest: Results) -> Results:
        for full in reversed(oldest_first) if latest.cut_tasks else ():
            is_alike = full.model_name == latest.model_name and set(full.tasks) == set(latest.tasks)
            if is_alike and all(_completes(full, latest, task) for task in latest.tasks):
                logger.info("%s stopped early, so the full run %s counts.", latest.url, full.url)
                return StandIn(full.url, full.content, latest)
        return latest

    return list(map(whole, _latest(oldest_first)))


@lru_cache(maxsize=4096)  # a sweep's table is written again after each model
def _completes(full: Results, stopped: Results, task: str) -> bool:
    """Tells whether a run has the score of a task that another would have had at its end."""
    if task not in full.tasks or task in full.cut_tasks:
        return False
    if not full.general.model_hash or _settings(full, task) != _settings(stopped, task):
        return False
    if task not in stopped.cut_tasks:
        return full.content.results[task] == stopped.content.results[task]
    try:  # only the details show that a prompt, a gold or a metric's code is the same
        asked = dict(stopped.keyed_rows(task, ["metric"]))
        same = sum(asked.get(key) == row for key, row in full.keyed_rows(task, ["metric"]))
    except InputError as error:
        logger.warning("An estimate of %s replaces the full score in %s. %s", task, full.url, error)
        return False
    return same == len(asked)


def _settings(results: Results, task: str) -> tuple[object, ...]:
    general, config = results.general, results.tasks[task]
    size = config.full_num_docs or config.effective_num_docs
    judge = general.judge and general.judge.model_hash
    return general.model_hash, judge, size, config.model_dump(exclude=_SIZES, warnings=False)


def _read_newest(urls: list[str], read: Read) -> list[Results]:
    """Reads a folder's files. If it is one model's, years of its nightly results are skipped."""
    newest = read(urls[-1])
    folder = newest.url.rpartition("/")[0]
    is_models = folder.endswith(f"/{safe_path(newest.model_name)}")
    first = f"{folder}/results_{newest.attempt_date[:_MILLISECOND]}" if is_models else ""
    return [newest, *(read(url) for url in urls[:-1] if url >= first)]


def _read_to_whole(urls: list[str], read: Read) -> list[Results]:
    """Reads a folder's newest files, and the earlier ones too if one of those stopped early."""
    found = _read_newest(urls, read)
    is_stopped = any(results.cut_tasks for results in found)
    return [*found, *_read_others(urls, read, found)] if is_stopped else found


def _read_others(urls: list[str], read: Read, known: list[Results]) -> Iterator[Results]:
    """Yields the files that are not known yet, the newest first."""
    for url in sorted(set(urls) - {results.url for results in known}, reverse=True):
        try:
            yield read(url)
        except InputError as error:
            logger.warning("An earlier run is left out. %s", error)


def _read_all(urls: list[str], read: Read) -> list[Results]:
    """Reads a folder's files, and drops those whose every score has a later one."""
    found = _read_newest(urls, read)
    seen = set(chain.from_iterable(map(_scored, found)))
    for results in _read_others(urls, read, found):
        if not seen.issuperset(scored := _scored(results)):
            seen.update(scored)
            found.append(results)
    return found


def _scored(results: Results) -> list[tuple[object, ...]]:
    """Identifies each of a file's scores. No estimate is a later one of a full score."""
    model = results.model_name, results.general.model_hash, bool(results.cut_tasks)
    return [(*model, row) for row in (*results.tasks, *results.suites)]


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

    @cached_property
    @override
    def health(self) -> defaultdict[tuple[str, str], Health]:
        found = super().health
        for row, source in self.sources.items():  # only its own file has a score's interval
            for key in ((row, metric) for metric in self.content.results.get(row, ())):
                found[key] = replace(found[key], stopped=source.health[key].stopped)
        return found


def combined(newest_first: list[Results]) -> Results:
    """Joins a model's files, and takes the averages anew over the tasks of them all."""
    sources: dict[str, Results] = {}
    for results in newest_first:
        sources |= {task: results for task in results.tasks if task not in sources}
    for task, latest in sources.items():
        if task in latest.cut_tasks:
            sources[task] = next((f for f in newest_first if _completes(f, latest, task)), latest)
    scores = {task: source.content.results[task] for task, source in sources.items()}
    suites = _current_suites(newest_first, sources)
    used = {*sources.values(), *suites.values()}
    newest = next(results for results in newest_first if results in used)
    if len(used) == 1 and len(suites) == len(newest.suites):
        return newest
    configs = {task: source.tasks[task] for task, source in sources.items()}
    of_parts = {part: sources[task] for task in sources for part in configs[task].parts}
    parts = {part: source.content.results[part] for part, source in of_parts.items()}
    content = newest.content.model_copy()
    content.config_general = newest.general.model_copy(update={"stopped_early": None})
    content.results, content.config_tasks = scores | parts | averages(scores, configs), configs
    content.summary_tasks = {task: source.content.summary(task) for task, source in sources.items()}
    content.results |= {key: file.content.results.get(key, {}) for key, file in suites.items()}
    content.config_suites = {key: file.suites[key] for key, file in suites.items()}
    return Combined(newest.url, content, sources | of_parts | dict(_whole_groups(sources)) | suites)


def _current_suites(newest_first: list[Results], sources: dict[str, Results]) -> dict[str, Results]:
    """Returns the latest file of each suite, unless a member has had another score since.

    An estimate gives way to a full run of the same suite, as its members do.
    """

    def has(file: Results, task: str, metric: str) -> bool:
        first, second = (
            (own.content.results.get(task, {}).get(metric), task in own.cut_tasks)
            for own in (file, sources.get(task, file))
        )
        return first == second

    def estimates(file: Results, task: str) -> bool:
        return task in file.cut_tasks and _completes(sources[task], file, task)

    found = {}
    for key in dict.fromkeys(key for results in newest_first for key in results.suites):
        latest, *_ = files = [results for results in newest_first if key in results.suites]
        shares = latest.suites[key].shares
        if all(has(latest, task, metric) or estimates(latest, task) for task, metric in shares):
            alike = (file for file in files if file.suites[key].shares == shares)
            found[key] = next((f for f in alike if all(has(f, *part) for part in shares)), latest)
    return found


def _whole_groups(sources: dict[str, Results]) -> Iterator[tuple[str, Results]]:
    """Yields each group whose tasks all come from one file, with that file."""
    files: dict[str, set[Results]] = {}
    for task, results in sources.items():
        for group in groups_of(task, results.tasks[task]):
            files.setdefault(group, set()).add(results)
    return ((group, found.pop()) for group, found in files.items() if len(found) == 1)
