import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from arepo_cli.heightmap import heightmap
from arepo_core.errors import InputError

PANEL = (Path(__file__).parents[1] / "config/panel.yaml").read_text()
STEREO = {
    "left": "left.png",
    "right": "right.png",
    "left_info": "left.yaml",
    "right_info": "right.yaml",
}
DEPTH = {"depth": "depth.png", "info": "left.yaml"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A level surface at z = 0.04 m: 1.96 m from the camera, a disparity of 98 / 1.96 = 50 px."""
    folder = tmp_path_factory.mktemp("heightmap")
    noise = np.random.default_rng(0).integers(0, 256, (480, 690), np.uint8)
    texture = cv2.GaussianBlur(noise, (0, 0), 1)
    for side, image, tx in (("left", texture[:, :640], 0), ("right", texture[:, 50:], -98)):
        cv2.imwrite(folder / f"{side}.png", image)
        cv2.imwrite(folder / f"{side}_colour.png", cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA))
        cv2.imwrite(folder / f"{side}_12_bits.png", 16 * image.astype(np.uint16))
        (folder / f"{side}.yaml").write_text(
            f"width: 640\nheight: 480\np: [500, 0, 320, {tx}, 0, 500, 240, 0, 0, 0, 1, 0]"
        )
    depth = np.full((480, 640), 1.96, np.float32)
    cv2.imwrite(folder / "depth.png", np.full((480, 640), 1960, np.uint16))
    cv2.imwrite(folder / "depth.tiff", depth)
    cv2.imwrite(folder / "small.png", texture[:100, :100])
    np.save(folder / "depth.npy", depth.astype(">f8"))
    np.save(folder / "millimetres.npy", 1000 * depth)
    np.save(folder / "blind.npy", 0 * depth)
    np.save(folder / "objects.npy", np.array([{}]))
    (folder / "cut.png").write_bytes((folder / "left.png").read_bytes()[:50_000])
    (folder / "empty.png").touch()
    (folder / "panel.yaml").write_text(PANEL)
    (folder / "away.yaml").write_text(PANEL.replace("[1, 0, 0, 0]", "[0, 0, 0, 1]"))
    (folder / "no_pose.yaml").write_text(
        PANEL.replace("position:", "#").replace("orientation:", "#")
    )
    return folder


def run(folder, files, **flags):
    files = {"workcell": "panel.yaml", "out": "out.npy"} | files
    heightmap(**{key: folder / name for key, name in files.items() if name}, **flags)
    return np.load(folder / files["out"])


@pytest.mark.parametrize(
    "files",
    [
        STEREO,
        STEREO | {"left": "left_colour.png"},
        STEREO | {"left": "left_12_bits.png", "right": "right_12_bits.png"},
        DEPTH,
        DEPTH | {"depth": "depth.tiff"},
        DEPTH | {"depth": "depth.npy"},
    ],
)
def test_every_kind_of_file_gives_the_level(files, folder, capsys):
    heights = run(folder, files, json=True)
    figures = json.loads(capsys.readouterr().out)
    assert (heights.shape, heights.dtype) == ((32, 32), np.float32)
    assert np.nanmax(np.abs(heights - 0.04)) < 0.0005
    assert figures["seen_percent"] == pytest.approx(100 * np.isfinite(heights).mean())
    assert figures["seen_percent"] > 99
    assert "compute_ms" in figures


@pytest.mark.parametrize("files", [STEREO, DEPTH])
def test_cells_outside_an_explicit_range_are_unseen_and_counted(files, folder, capsys):
    (folder / "narrow.yaml").write_text(PANEL.replace("[-0.05, 0.15]", "[0.045, 0.15]"))
    assert np.isnan(run(folder, files | {"workcell": "narrow.yaml"})).all()
    assert "1024 cells lie outside camera.height_range, 0.045 to" in capsys.readouterr().out


def test_shifted_rows_are_corrected_and_named(folder, capsys):
    cv2.imwrite(folder / "low.png", np.roll(cv2.imread(folder / "right.png"), 3, axis=0))
    assert np.abs(run(folder, STEREO | {"right": "low.png"}) - 0.04).max() < 0.0005
    assert "rows lie 3.0 px below" in capsys.readouterr().out


def test_a_blind_frame_is_a_result(folder, capsys):
    assert np.isnan(run(folder, DEPTH | {"depth": "blind.npy"})).all()
    assert "none seen" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({}, "give either"),
        (STEREO | DEPTH, "give either"),
        (STEREO | {"right_info": None}, "missing --right-info"),
        (STEREO | {"left": "absent.png"}, "cannot read left image"),
        (STEREO | {"left": "left.yaml"}, "not an image"),
        (STEREO | {"left": "cut.png"}, "damaged"),
        (STEREO | {"left": "empty.png"}, "damaged"),
        (STEREO | {"right": "small.png"}, "size is 100 x 100"),
        (STEREO | {"left_info": "left.png"}, "calibration"),
        (STEREO | {"left": "right.png", "right": "left.png"}, "swapped"),
        (STEREO | {"right": "left.png"}, "same image"),
        (STEREO | {"left_info": "right.yaml", "right_info": "left.yaml"}, "swapped"),
        (STEREO | {"workcell": "no_pose.yaml"}, "camera.position"),
        (STEREO | {"workcell": "away.yaml"}, "does not see the surface"),
        (DEPTH | {"depth": "left.png"}, "16-bit millimetres"),
        (DEPTH | {"depth": "millimetres.npy"}, "is in millimetres"),
        (DEPTH | {"depth": "objects.npy"}, "not an image"),
        (DEPTH | {"out": "absent/out.npy"}, "cannot write"),
    ],
)
def test_wrong_input_gets_one_line(files, complaint, folder, capfd):
    with pytest.raises(InputError, match=complaint) as raised:
        run(folder, files)
    assert "\n" not in str(raised.value)
    assert capfd.readouterr() == ("", "")
