"""Reading the files that users write, and finding the files that ship with the package."""

import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, AnyStr, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from arepo_core.errors import InputError

Parsed = TypeVar("Parsed")

MAX_YAML_BYTES = 256_000
MAX_QUOTED = 200  # characters of a path in a message
MISALIGNED = ("mapping values are not allowed", "expected <block end>", "could not find expected")


def user_path(path: str | Path) -> Path:
    """`path` with its `~` expanded. It need not exist. Raises InputError if it never could."""
    try:
        expanded = Path(path).expanduser()
        Path(os.path.realpath(expanded)).stat()
    except RuntimeError:
        cause = f"there is no home folder for {Path(path).parts[0]}"
    except ValueError:
        cause = "it holds a character that no file name can, such as a NUL"
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENAMETOOLONG):
            return expanded  # whoever opens it can say what it was wanted for
        cause = os.strerror(error.errno)
    else:
        return expanded
    raise InputError(f"cannot use the path {str(path)[:MAX_QUOTED]!r}: {cause}")


def read_head(path: str | Path, what: str) -> bytes:
    """A file's bytes, up to one more than a YAML file may have."""
    try:
        with user_path(path).open("rb") as file:
            return file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {what} {path}: {error.strerror}") from None


def plain_yaml(content: str | bytes) -> object:
    """YAML 1.2, in which `1e-3` is a number and a repeated key is an error."""
    return YAML(typ="safe", pure=True).load(content)


def read_yaml(path: str | Path, what: str, parse: Callable[[bytes], Any] = plain_yaml) -> Any:
    data = read_head(path, what)
    if len(data) > MAX_YAML_BYTES:
        raise InputError(f"{what} {path} is larger than the limit of {MAX_YAML_BYTES} bytes")
    return parse_yaml(data, f"{what} {path}", parse)


def parse_yaml(content: AnyStr, name: str, parse: Callable[[AnyStr], Parsed]) -> Parsed:
    """`parse(content)`, with whatever the parser objects to as an InputError about `name`."""
    try:
        return parse(content)
    except MarkedYAMLError as error:
        where = f"{name}, line {error.problem_mark.line + 1}"
        problem = " ".join(error.problem.split())
        if problem.startswith("but "):  # the second half of a sentence
            problem = f"{error.context}, {problem}"
        if problem.startswith(MISALIGNED):
            problem += "; indent a section's keys alike, by spaces, and put a space after a colon"
        raise InputError(f"{where}: {problem}") from None
    # The parser lets built-in errors through: for `%YAML 1.0`, a nested key or a wrong `!!tag`.
    except (YAMLError, ValueError, RecursionError, AssertionError, LookupError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{name} is not YAML: {reason}") from None


def shipped(relative: str) -> Path:
    """A file or folder of `config/` or `models/`, in a checkout or in an install tree."""
    package = Path(__file__).resolve().parents[1]
    if (package.parent / "package.xml").exists():
        return package.parent / relative
    prefixes = [*package.parents, Path(sys.prefix)]
    share = next((p / "share/arepo" for p in prefixes if (p / "share/arepo").is_dir()), None)
    if share is None:
        raise InputError(f"share/arepo is not installed beside {package}; reinstall arepo")
    return share / relative
