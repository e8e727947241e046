import numpy as np
import pytest
from reference import PANEL, panel

from arepo_core import InputError, Workcell
from arepo_core.spray.metrics import job_metrics
from arepo_core.storage.user_files import shipped

TEXT = shipped("config/panel.yaml").read_text()


def load(tmp_path, content):
    path = tmp_path / "cell.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Workcell.load(path)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("0.0016", "16e-4").replace("standoff: 1.0", "standoff: 1"),
        TEXT.replace("0.0016", '"0.0016"'),
        TEXT.upper(),
        TEXT.replace("max_speed", "Max-Speed").replace("target_thickness", "Target thickness"),
        TEXT.replace(" ", "\u00a0"),
        TEXT.replace("noise:", "noise\u200b\u202f:").replace("\nspray", "\n\ufeffspray"),
        TEXT.replace("\n  ", "\n\t").replace(": ", ":\t"),
        TEXT.replace("stereo", "\u201cstereo\u201d").replace("twist", "\u2018twist\u2019"),
        TEXT.replace("-0.05", "\u22120.05").replace("period:", "period\uff1a"),
        TEXT.replace("SI.", "SI, at 20 \u00b0C.").encode("cp1252"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cell(tmp_path, content):
    assert load(tmp_path, content) == PANEL


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sigma", "sigm", "spray.sigm: unknown key"),
        ("max_speed: 0.8, ", "", "nozzle.max_speed: missing"),
        ("flow: 0.0016", "flow: .nan", "spray.flow"),
        ("flow: 0.0016", "flow: true", "spray.flow: expected a number"),
        ("width: 1.6", "width: 1600", "surface.width"),
        ("width: 1.6", "width: 1,6", "surface.6: .*point, not a comma"),
        ("width: 1.6", "width:1.6", "a colon and a space"),
        ("width: 1.6", "width: 1.6, Width: 2", "duplicate key width"),
        ("sigma", "sigm\u0430", r"spelt 'sigm\\u0430'"),
        ("width: 1.6", "width: 1\u00b2", "surface.width"),
        ("  noise", "\tnoise", "line 8.*indent"),
        ("tolerance: 0.005", "tolerance: 5", "in metres"),
        ("resolution: 0.05", "resolution: 0.001", "limits"),
        ("resolution: 0.05", "resolution: 0.2", "too coarse"),
        ("[1, 0, 0, 0]", "[1, 1, 0, 0]", "unit quaternion"),
        ("arm:", "spray:", "duplicate key"),
        ("arm:", "---\narm:", "a single document in the stream, but found another"),
        ("# The", "%YAML 1.0\n---\n#", "not YAML: version"),
        ("flow: 0.0016", "flow: !!bool 2", "not YAML"),
        ("flow: 0.0016", "flow: {[[1]]: 2}", "not YAML"),
        ("arm:", "version: 2\narm:", "version"),
    ],
)
def test_a_wrong_file_is_refused_by_name_on_one_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(tmp_path, TEXT.replace(old, new))
    assert "\n" not in str(refusal.value)


def test_cells_stretch_to_tile_the_surface():
    surface = panel(1.02, 0.5).surface
    assert surface.shape == (10, 20)
    assert surface.x[0] + surface.x[-1] == pytest.approx(1.02)


def test_metrics_of_a_hand_worked_surface():
    cell = panel(0.2, 0.2)
    surface = np.repeat([0.044, 0.05, 0.052, 0.054], 4).reshape(4, 4)
    figures = job_metrics(cell, surface, sprayed=0.0025, substrate=np.zeros((4, 4)))
    assert figures == pytest.approx(
        {
            "rrms_mm": 14**0.5,
            "rt_mm": 10,
            "waste_percent": 100 * (0.0025 - 0.04 * 0.0485) / 0.002,
            "in_tolerance_percent": 75,
            "mean_thickness_mm": 50,
            "min_thickness_mm": 44,
            "mean_height_mm": 50,
            "min_height_mm": 44,
        }
    )


def test_a_layer_is_measured_from_the_substrate_and_not_in_openings():
    cell = panel(0.2, 0.2, mode="layer", openings=[{"x": 0, "y": 0, "width": 0.1, "height": 0.05}])
    substrate = np.arange(16).reshape(4, 4) * 0.002
    surface = substrate + 0.05
    surface[0, :2] = 0
    figures = job_metrics(cell, surface, 14 * 0.0025 * 0.05, substrate)
    assert figures["rt_mm"] == pytest.approx(0, abs=1e-9)
    assert figures["waste_percent"] == pytest.approx(0, abs=1e-9)
