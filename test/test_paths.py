"""Paths that no file could have, given to every command and to the readers behind them."""

import inspect
from pathlib import Path

import pytest

from arepo_cli.main import COMMANDS, PIXEL_COMMANDS, main
from arepo_core import InputError, Workcell
from arepo_core.perception.camera import Calibration
from arepo_core.perception.camera_files.images import read_depth
from arepo_core.policy.model import Model
from arepo_core.storage.user_files import shipped, user_path
from arepo_report.folder import make_folder
from arepo_ros.bags.reader import Bag
from arepo_sim.substrates import load_scan

IMPOSSIBLE = {
    "~nosuchuser/x": "no home folder for ~nosuchuser",
    "a\0b": "NUL",
    "x" * 5000: "too long",
    "loop/x": "symbolic links",
}
each_path = pytest.mark.parametrize(
    ("path", "cause"), IMPOSSIBLE.items(), ids=list(IMPOSSIBLE.values())
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")


def read_substrate(path):
    return load_scan(path, Workcell.load(shipped("config/panel.yaml")))


def command_lines(commands, *words):
    """A line for each path of each command, with None in its place."""
    for command in commands:
        options = inspect.signature(command).parameters.values()
        for path in (each for each in options if "Path" in str(each.annotation)):
            line = [*words, command.__name__]
            for each in options:
                if each is path or each.default is each.empty:
                    flag = f"--{each.name.replace('_', '-')}"
                    line += [flag] * ("Positional" not in str(each.annotation))
                    line.append(None if each is path else "x")
            yield line


@each_path
def test_every_path_of_every_command_is_checked_before_any_work(path, cause, capsys):
    lines = [*command_lines(COMMANDS), *command_lines(PIXEL_COMMANDS, "pixels")]
    assert len(lines) > 30
    for line in lines:
        assert main([word or path for word in line]) == 2, line
        out, error = capsys.readouterr()
        assert (out, error.count("\n"), cause in error) == ("", 1, True), line
    assert [each.name for each in Path().iterdir()] == ["loop"]


@each_path
@pytest.mark.parametrize(
    "read",
    [Workcell.load, Calibration.load, read_depth, Model.load, Bag, make_folder, read_substrate],
)
def test_the_readers_name_the_cause(read, path, cause):
    with pytest.raises(InputError, match=cause):
        read(Path(path))


def test_the_home_folder_is_expanded_and_a_new_path_passes(monkeypatch):
    monkeypatch.setenv("HOME", str(shipped("config")))
    assert Workcell.load("~/panel.yaml").surface.width == 1.6
    assert user_path("~/new/file") == shipped("config/new/file")
