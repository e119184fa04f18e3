"""Finds the YAML that defines a name. lm-eval's own index parses 14,000 files to do so."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from lm_eval.tasks._index import Entry, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from lighteval_batch.errors import InputError
from lighteval_batch.tasks.bridges import refusing
from lighteval_batch.tasks.bridges.lm_eval_files import INSTALLED

# One of these keys, with its value and the lines indented below it.
_NAMING = re.compile(rb"""(?m)^["']?(task|group|tag|include)["']? *:(.*(?:\n(?:[ #-].*)?$)*)""")
_WORD = re.compile(rb"""[^\s,\[\]"']+""")


class Index:
    """The user's files come first."""

    def __init__(self, own_files: Sequence[Path]) -> None:
        self.own: dict[str, Entry] = {}
        self._files: defaultdict[str, list[Path]] = defaultdict(list)
        for file in own_files:
            with refusing(f"Cannot read {file}"):
                config = load_yaml(file, resolve_func=False)
                if not config.keys() & {"task", "group"}:
                    continue  # a template for others
                if not isinstance(name := config.get("group", config.get("task")), str):
                    raise InputError(f"{file}: Its task or group needs a name that is text.")
                TaskIndex.process_cfg(config, file, self.own)
                self._files[name].append(file)

    def find(self, name: str) -> Entry | None:
        if len(files := self._files.get(name, [])) > 1:
            raise InputError(f"{name!r} is defined twice: in {files[0]} and {files[1]}.")
        return self.own.get(name) or _installed().find(name)

    def likely_names(self) -> Iterable[str]:
        return *self.own, *_installed().mentions

    def entries(self) -> dict[str, Entry]:
        """This takes as long as it does in lm-eval."""
        return TaskIndex.build([_installed().root]) | self.own


class _Installed:
    def __init__(self) -> None:
        self.root = INSTALLED / "tasks"
        self._includers: defaultdict[str, list[str]] = defaultdict(list)
        self._parsed: dict[str, Any] = {}

    @cached_property
    def mentions(self) -> dict[str, list[str]]:
        """The files that have each word among their names and tags."""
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
