"""One model's latest score of each task, where several runs hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, override

from lighteval_batch.results.groups import averages, groups_of
from lighteval_batch.results.reading import Results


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
