"""Changing some keys of a workcell file, and nothing else in it."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from arepo_core.errors import InputError, describe
from arepo_core.files import read_yaml, user_path
from arepo_core.workcell import Workcell

Settings = Mapping[str, Mapping[str, object]]


def with_settings(cell: Workcell, settings: Settings) -> Workcell:
    """`cell` with some keys replaced. Raises InputError if they do not suit its other keys."""
    try:
        return cell.changed(**{name: dict(keys) for name, keys in settings.items()})
    except ValidationError as error:
        found = [f"{name}.{key} {keys[key]}" for name, keys in settings.items() for key in keys]
        raise InputError(f"found {', '.join(found)}, but then {describe(error)}") from None


def write_workcell(source: str | Path, target: str | Path, settings: Settings) -> Workcell:
    """Copy `source` to `target`, which may be the same file, with the keys of `settings` set.

    Comments and order are kept. `target` is replaced atomically, and only by a file that loads.
    """
    with_settings(Workcell.load(source), settings)
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    document = read_yaml(source, "workcell", lambda data: yaml.load(data.replace(b"\r\n", b"\n")))
    for name, keys in settings.items():
        section = document.setdefault(name, CommentedMap())
        for key, value in keys.items():
            if isinstance(value, list):
                value = CommentedSeq(value)
                value.fa.set_flow_style()
            if section.get(key) != value:
                section[key] = value
    try:
        real = user_path(target).resolve()
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".") as folder:
            draft = Path(folder) / real.name
            with draft.open("wb") as file:
                yaml.dump(document, file)
                file.flush()
                os.fsync(file.fileno())
            cell = Workcell.load(draft)
            if real.is_file():
                shutil.copymode(real, draft)
            draft.replace(real)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    return cell
