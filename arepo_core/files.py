"""Reading the files that users write, and finding the files that ship with the package."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from arepo_core.errors import InputError

MAX_YAML_BYTES = 256_000


def _plain(data: bytes) -> Any:
    return YAML(typ="safe", pure=True).load(data)


def read_yaml(
    path: str | Path, what: str, parse: Callable[[bytes], Any] = _plain, head_only: bool = False
) -> Any:
    """Parse a file as YAML 1.2, in which `1e-3` is a number and a repeated key is an error.

    With `head_only`, `parse` is given the start of a file that would otherwise be too long.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {what} {path}: {error.strerror}") from None
    if len(data) > MAX_YAML_BYTES and not head_only:
        raise InputError(f"{what} {path} is larger than the limit of {MAX_YAML_BYTES} bytes")
    try:
        return parse(data)
    except MarkedYAMLError as error:
        where = f"{what} {path}, line {error.problem_mark.line + 1}"
        problem = " ".join(error.problem.split())
        if problem.startswith("but "):  # the second half of a sentence
            problem = f"{error.context}, {problem}"
        raise InputError(f"{where}: {problem}") from None
    # The parser lets built-in errors through: for `%YAML 1.0`, a nested key or a wrong `!!tag`.
    except (YAMLError, ValueError, RecursionError, AssertionError, LookupError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{what} {path} is not YAML: {reason}") from None


def shipped(relative: str) -> Path:
    """A file or folder of `config/` or `models/`, in a checkout or in an install tree."""
    package = Path(__file__).resolve().parent
    if (package.parent / "package.xml").exists():
        return package.parent / relative
    prefixes = [*package.parents, Path(sys.prefix)]
    share = next((p / "share/arepo" for p in prefixes if (p / "share/arepo").is_dir()), None)
    if share is None:
        raise InputError(f"share/arepo is not installed beside {package}; reinstall arepo")
    return share / relative
