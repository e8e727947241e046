import json

import numpy as np
import pytest
from test_calibration import FLAT, deposit

from arepo_cli.main import main
from arepo_core.calibration.workcell_file import write_workcell
from arepo_core.errors import InputError
from arepo_core.workcell import Workcell
from benchmarks.calibration import Trial, errors

TEXT = """\
# Bay 2
surface: {width: 1.6, height: 1.6, resolution: 0.05, target_thickness: 0.05, tolerance: 5e-3}
spray:
  sigma: 0.2     # a guess
  flow: 0.001
  valve_delay: 0.2
nozzle: {max_speed: 0.8, max_acceleration: 4.0, overtravel: 0.05, standoff: 1.0}  # UR10
"""
SPRAY = "--before before.npy --after after.npy --duration 2"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cell.yaml").write_text(TEXT)
    np.save("before.npy", FLAT)
    np.save("after.npy", deposit(sigma=0.08, volume=0.003))
    np.save("tall.npy", deposit(sigma=0.08, volume=0.06))
    np.save("narrow.npy", deposit(sigma=0.04, volume=0.002))
    np.save("integers.npy", FLAT.astype(int))
    return tmp_path


def run(arguments):
    return main(f"calibrate --workcell cell.yaml --out cell.yaml {arguments}".split())


@pytest.mark.parametrize(
    "trial",
    [Trial("wall", True, "flat-top", False, 7), Trial("tilted", False, "gaussian", True, 8)],
)
def test_rendered_scans_give_the_spray_and_the_pose(trial):
    sigma, flow, rebound, position, turn = np.abs(errors(trial))
    assert max(sigma, flow, rebound) < 5
    assert position < 30
    assert turn < 0.6


def test_only_the_fitted_values_change_in_the_file(folder, capsys):
    (folder / "cell.yaml").chmod(0o640)
    assert run(f"{SPRAY} --pumped-flow 0.002 --json") == 0
    figures, spray = json.loads(capsys.readouterr().out), Workcell.load("cell.yaml").spray
    fitted = spray.model_dump(include={"sigma", "flow", "rebound"})
    assert spray.valve_delay == 0.2
    assert fitted == {key: figures[key] for key in ("sigma", "flow", "rebound")}
    assert fitted == pytest.approx({"sigma": 0.08, "flow": 0.002, "rebound": 0.25}, rel=0.01)
    text = (folder / "cell.yaml").read_text()
    assert "# a guess" in text
    assert [line for line in text.splitlines() if not line.startswith(" ")] == [
        line for line in TEXT.splitlines() if not line.startswith(" ")
    ]
    assert (folder / "cell.yaml").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "give --scan"),
        ("--before before.npy --after after.npy", "--duration"),
        ("--before after.npy --after before.npy --duration 2", "swapped"),
        ("--before before.npy --after absent.npy --duration 2", "cannot read"),
        ("--before before.npy --after integers.npy --duration 2", "floating-point"),
        ("--scan before.npy", "calibration"),
        (f"{SPRAY} --corner 1 2", "--scan"),
        (f"{SPRAY} --pumped-flow 7.2", "unit"),
        (f"{SPRAY} --pumped-flow 0.006", "cannot explain"),
        (f"{SPRAY}000", "in seconds"),
        (f"{SPRAY}e-2", "in seconds"),
        ("--before before.npy --after tall.npy --duration 40", "cannot come from a nozzle"),
        ("--before before.npy --after narrow.npy --duration 2", "spray.sigma"),
        (f"{SPRAY} --out absent/cell.yaml", "cannot write"),
        (f"{SPRAY} --out before.npy", "not a workcell"),
    ],
)
def test_wrong_input_gets_one_line_and_spares_the_file(arguments, complaint, folder, capsys):
    assert run(arguments) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert complaint in error
    assert (folder / "cell.yaml").read_text() == TEXT


def test_values_that_do_not_suit_the_workcell_are_not_written(folder):
    path, files = folder / "cell.yaml", set(folder.iterdir())
    with pytest.raises(InputError, match=r"spray\.sigma 0\.01.*too coarse"):
        write_workcell(path, path, {"spray": {"sigma": 0.01}})
    assert (path.read_text(), set(folder.iterdir())) == (TEXT, files)


def test_a_link_and_a_file_saved_on_windows_are_followed(folder):
    (folder / "cell.yaml").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    (link := folder / "link.yaml").symlink_to("cell.yaml")
    write_workcell(link, link, {"camera": {"position": [0, 0, 2], "orientation": [1, 0, 0, 0]}})
    assert link.is_symlink()
    assert Workcell.load("cell.yaml").camera.position == (0, 0, 2)
    assert "# Bay 2" in link.read_text()


def test_keys_are_set_as_they_were_typed(folder):
    path = folder / "cell.yaml"
    path.write_text(TEXT.title().replace("\n  ", "\n\t").replace("Guess", "\u201cguess\u201d"))
    assert write_workcell(path, path, {"spray": {"sigma": 0.15}}).spray.sigma == 0.15
    assert "Sigma: 0.15" in path.read_text()
    assert "\u201cguess\u201d" in path.read_text()
