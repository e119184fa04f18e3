"""The flags that several families of commands share.

Every file of commands is imported to print `--help`, so a handler imports what it needs itself.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

type Commands = Any  # what `add_subparsers` returns, whose class is private
type Handler = Callable[[Namespace], int]  # returns the exit code


def add_command(commands: Commands, name: str, handler: Handler, summary: str) -> ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary)
    command.set_defaults(handler=handler)
    command.add_argument("--json", action="store_true", help="print one JSON value on stdout")
    command.add_argument("--debug", action="store_true", help="show tracebacks")
    return command


def add_manifest_command(
    commands: Commands, name: str, handler: Handler, summary: str
) -> ArgumentParser:
    command = add_command(commands, name, handler, summary)
    command.add_argument("target", metavar="MANIFEST", help="a manifest, or a run's URL")
    add_overrides(command)
    return command


def add_overrides(command: ArgumentParser) -> None:
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY.PATH=VALUE",
        help="override a key of the manifest; may be repeated",
    )


def add_digest(command: ArgumentParser) -> None:
    command.add_argument("--digest", help="set by the launcher: refuse a run with other settings")


def add_queue(command: ArgumentParser) -> None:
    command.add_argument(
        "--queue", action="store_true", help="set by the launcher: go on with the run's sweep"
    )


def seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def interval(text: str) -> float:
    if not (value := seconds(text)):
        raise ArgumentTypeError("it must be more than 0 seconds")
    return value


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)
