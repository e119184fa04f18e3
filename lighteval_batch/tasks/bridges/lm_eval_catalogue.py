"""Finds an lm-eval task, tag or group by name and expands it to its tasks, reading no dataset."""

import contextlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from lm_eval.config.group import GroupConfig
from lm_eval.tasks._index import Entry, Kind, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from lighteval_batch.config.task_entries import LM_EVAL, TaskEntry
from lighteval_batch.errors import InputError, suggestion
from lighteval_batch.metrics.corpus.gold_bits import GOLD_BITS
from lighteval_batch.tasks.bridges import refusing
from lighteval_batch.tasks.bridges.lm_eval_recipe import INSTALLED, Recipe

logger = logging.getLogger(__name__)

type Settings = dict[str, Any]
_GROUP_KEYS = {field.name for field in fields(GroupConfig)}


class Catalogue:
    """The tasks, tags and groups of lm-eval and of the user's YAML for it."""

    def __init__(self, users_files: Sequence[Path]) -> None:
        self.index = Index(users_files)
        self._expanded: dict[str, dict[str, Recipe]] = {}

    def select(self, entry: TaskEntry) -> list[tuple[TaskEntry, Recipe]]:
        if entry.metrics not in (None, [GOLD_BITS]) or entry.few_shots_select or entry.num_samples:
            raise InputError(
                f"{entry.task} has its own metrics, shots and repeats. To change them, include "
                f"its YAML in one of your own. Only {GOLD_BITS} can stand in for its metrics."
            )
        spec = entry.group or entry.task
        if spec not in self._expanded:
            self._expanded[spec] = self._expand(spec)
        recipes = self._expanded[spec]
        if entry.group and entry.task not in recipes:
            raise InputError(f"{entry.task} is not in the group {entry.group}.")
        return [
            (
                entry.model_copy(
                    update={"task": task, "group": spec if recipe.is_member else None}
                ),
                recipe,
            )
            for task, recipe in (
                {entry.task: recipes[entry.task]} if entry.group else recipes
            ).items()
        ]

    def _expand(self, spec: str) -> dict[str, Recipe]:
        name, _, asked = spec.removeprefix(LM_EVAL).partition("|")
        if not self.index.find(name):
            near = (LM_EVAL + other for other in self.index.likely_names())
            raise InputError(
                f"lm-eval has no task or group {name!r}. {suggestion(LM_EVAL + name, near)} "
                "YAML of your own is loaded by custom_tasks."
            )
        with refusing(f"{spec}: lm-eval's definition cannot be read"):
            members = [
                recipe.with_shots(int(asked) if asked else None) for recipe in self.members(name)
            ]
        if not members:
            raise InputError(f"{spec} holds no task.")
        if asked and not any(recipe.shots == int(asked) for recipe in members):
            logger.warning("%s runs with no shots, as it does in lm-eval.", spec)
        shots = asked or "+".join(map(str, sorted({recipe.shots for recipe in members})))
        recipes: dict[str, Recipe] = {}
        for member in members:
            task = f"{LM_EVAL}{member.name}|{member.shots}"
            keyed = {f"{LM_EVAL}{g}:_average|{shots}": means for g, means in member.groups.items()}
            # A task may be in several of a group's groups.
            earlier = recipes[task].groups if task in recipes else {}
            recipes[task] = replace(member, groups=earlier | keyed)
        return recipes

    def members(self, name: str, settings: Settings | None = None) -> Iterator[Recipe]:
        entry, settings = self.index.find(name), settings or {}
        assert entry
        if entry.kind == Kind.TAG:
            for task in sorted(entry.tags):
                yield from self.members(task, settings)
        elif entry.kind == Kind.GROUP:
            yield from self._group(name, load_yaml(entry.yaml_path), settings, entry.yaml_path)
        else:
            yield Recipe(name, entry.yaml_path, entry.cfg, settings)

    def _group(self, name: str, config: Settings, outer: Settings, file: Path) -> Iterator[Recipe]:
        """Yields a group's tasks. The keys of its config that are no group's apply to them."""
        group = GroupConfig(
            **{k: v for k, v in config.items() if k in _GROUP_KEYS} | {"group": name}
        )
        shared = {key: value for key, value in config.items() if key not in _GROUP_KEYS} | outer
        averaged = {name: group.aggregate_metric_list} if group.aggregate_metric_list else {}
        for item in group.task or ():
            overrides = {"task": item} if isinstance(item, str) else dict(item)
            child = overrides.pop("group", None)
            is_group, child = bool(child), child or overrides.pop("task")
            if self.index.find(child):
                members = self.members(child, shared | overrides)
            elif is_group:
                members = self._group(f"{name}::{child}", overrides, shared, file)
            elif overrides:
                members = iter([Recipe(f"{name}::{child}", file, None, shared | overrides)])
            else:
                raise InputError(f"The group {name} in {file} lists {child!r}, which is no task.")
            for member in members:
                yield replace(member, groups=member.groups | averaged, is_member=True)


# One of these keys, with its value and the lines indented below it.
_NAMING = re.compile(rb"""(?m)^["']?(task|group|tag|include)["']? *:(.*(?:\n(?:[ #-].*)?$)*)""")
_WORD = re.compile(rb"""[^\s,\[\]"']+""")


class Index:
    """Finds the YAML that defines a name, among the user's files first."""

    def __init__(self, users_files: Sequence[Path]) -> None:
        self.users: dict[str, Entry] = {}
        self._files: defaultdict[str, list[Path]] = defaultdict(list)
        for file in users_files:
            with refusing(f"Cannot read {file}"):
                config = load_yaml(file, resolve_func=False)
                if not config.keys() & {"task", "group"}:
                    continue  # a template for others
                if not isinstance(name := config.get("group", config.get("task")), str):
                    raise InputError(f"{file}: Its task or group needs a name that is text.")
                TaskIndex.process_cfg(config, file, self.users)
                self._files[name].append(file)

    def find(self, name: str) -> Entry | None:
        if len(files := self._files.get(name, [])) > 1:
            raise InputError(f"{name!r} is defined twice: in {files[0]} and {files[1]}.")
        return self.users.get(name) or _installed().find(name)

    def likely_names(self) -> Iterable[str]:
        return *self.users, *_installed().mentions

    def entries(self) -> dict[str, Entry]:
        """Returns every entry, which takes as long as it does in lm-eval."""
        return TaskIndex.build([_installed().root]) | self.users


class _Installed:
    """Searches lm-eval's YAML as text, since its index parses 14,000 files to find one."""

    def __init__(self) -> None:
        self.root = INSTALLED / "tasks"
        self._includers: defaultdict[str, list[str]] = defaultdict(list)
        self._parsed: dict[str, Any] = {}

    @cached_property
    def mentions(self) -> dict[str, list[str]]:
        """The files that have each word among their names and tags, by word."""
        mentions = defaultdict(list)
        for folder, _, names in os.walk(self.root):
            for name in (name for name in names if not name.endswith((".py", ".pyc", ".md"))):
                with open(path := f"{folder}/{name}", "rb") as file:
                    found = _NAMING.findall(file.read())
                for key, value in found:
                    for word in map(bytes.decode, _WORD.findall(value)):
                        if key == b"include":
                            self._includers[os.path.normpath(f"{folder}/{word}")].append(path)
                        else:
                            mentions[word].append(path)
        return dict(mentions)

    def find(self, name: str) -> Entry | None:
        files = list(self.mentions.get(name.partition(" ")[0], ()))
        for file in files:
            files += set(self._includers.get(file, ())).difference(files)
        entries: dict[str, Entry] = {}
        for file in sorted({file for file in files if file.endswith(".yaml")}):
            with contextlib.suppress(Exception):  # as lm-eval skips what it cannot read
                if file not in self._parsed:
                    self._parsed[file] = load_yaml(file, resolve_func=False)
                TaskIndex.process_cfg(self._parsed[file], Path(file), entries)
        return entries.get(name)


_installed = cache(_Installed)
