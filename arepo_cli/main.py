"""The `arepo` command: gathers the subcommands, and turns what a user can mend into one line."""

import argparse
import functools
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tyro

from arepo_cli import pixels
from arepo_cli.calibrate import calibrate
from arepo_cli.demo import demo
from arepo_cli.doctor import doctor
from arepo_cli.evaluate import evaluate
from arepo_cli.export import export
from arepo_cli.heightmap import heightmap
from arepo_cli.replay import replay
from arepo_cli.run import run
from arepo_cli.train import train


@dataclass(frozen=True)
class Group:
    description: str
    commands: "dict[str, Callable[..., None] | Group]"


COMMANDS = Group(
    "Steers a spray nozzle to lay an even layer while dust hides the surface.",
    {
        "demo": demo,
        "run": run,
        "replay": replay,
        "train": train,
        "evaluate": evaluate,
        "export": export,
        "heightmap": heightmap,
        "calibrate": calibrate,
        "doctor": doctor,
        "pixels": Group(pixels.DESCRIPTION, {"train": pixels.train, "evaluate": pixels.evaluate}),
    },
)


def main(arguments: list[str] | None = None) -> int:
    # numpy's matrices are small here: further threads would spin, and take three times as long.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _dispatch("arepo", COMMANDS, sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has left. Without this, Python would complain once more as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except ImportError as error:
        return _fail(f"a dependency is missing or broken ({error}); `make setup` installs them", 1)
    except OSError as error:
        return _fail(str(error), 1)
    except ValueError as error:
        from arepo_core.errors import InputError  # here, as it brings pydantic along

        if not isinstance(error, InputError):
            raise
        return _fail(str(error), 2)
    return 0


def _dispatch(prog: str, group: Group, words: list[str]) -> None:
    """tyro parses only the chosen command: its own subcommands would double the time to start."""
    parser = argparse.ArgumentParser(prog, description=group.description)
    choices = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")
    for name, each in group.commands.items():
        text = each.description if isinstance(each, Group) else each.__doc__ or ""
        choices.add_parser(name, help=text.partition("\n")[0], add_help=False)
    name = parser.parse_args(words[:1]).name
    chosen, prog = group.commands[name], f"{prog} {name}"
    if isinstance(chosen, Group):
        _dispatch(prog, chosen, words[1:])
    else:
        command = _with_checked_paths(chosen)
        tyro.cli(command, prog=prog, args=words[1:], config=(tyro.conf.FlagCreatePairsOff,))


def _with_checked_paths(command: Callable[..., None]) -> Callable[..., None]:
    """So that no command starts its work with a path that it could never open."""

    @functools.wraps(command)
    def checked(*positional: object, **named: object) -> None:
        command(*map(_checked, positional), **{name: _checked(named[name]) for name in named})

    return checked


def _checked(argument: object) -> object:
    from arepo_core.storage.user_files import user_path  # here, as `--help` does without pydantic

    if isinstance(argument, tuple):
        return tuple(map(_checked, argument))
    return user_path(argument) if isinstance(argument, Path) else argument


def _fail(message: str, code: int) -> int:
    print(f"arepo: {' '.join(message.splitlines())}", file=sys.stderr)
    return code
