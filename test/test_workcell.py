import numpy as np
import pytest
from matplotlib.path import Path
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
        ("0.005}", "0.005, min_thickness: 0.2}", "height_range must reach above surface.min_"),
        ("0.005}", "0.005, min_thickness: 1}", "standoff must be more than surface.min_"),
        ("0.005}", "0.005, min_thickness: 75}", "surface.min_thickness"),
        ("min_flow: 0.0004", "min_flow: 0.4", "min_flow must not be more"),
        ("min_flow: 0.0004", "min_flow: 4e-7", "min_flow must be at least"),
        ("rebound: 0.0", "valve_interval: 500", "spray.valve_interval"),
        *(
            ("width: 1.6", f"width: 1.6, {keys}", message)
            for keys, message in [
                ("outline: [[0, 0], [1, 1], [1, 0], [0, 1]]", r"from \[0, 0\] crosses .* \[1, 0\]"),
                ("outline: [[0, 0], [1, 1], [0, 0]]", "at least 3"),
                ("outline: []", "at least 3"),
                ("outline: [[0, 0], [0.1, 0.3], [0.3, 0.9]]", "on one line"),
                ("outline: [[0, 0], [1600, 0], [0, 1600]]", "in metres"),
                ("outline: [[0, 0], [1.7, 0], [0, 1]]", r"\[1.7, 0.0\] lies outside"),
                ("outline: [[-1, 0], [1, 0], [0, 1]]", "lies outside"),
                ("outline: [[0, 0], [0.01, 0], [0, 0.01]]", "no cell"),
                ("outline: [(0, 0), (1, 0), (0, 1)]", "a list of points"),
                ("outline: [[0, 0], [1, .nan], [0, 1]]", "outline.1.1"),
                (f"outline: {[[0, 0]] * 1001}", "limit is 1000"),
                ("openings: [{outline: [[20, 20], [80, 20], [50, 90]]}]", "wholly outside"),
                ("openings: [{x: 0, outline: [[0, 0], [1, 0], [0, 1]]}]", "x: unknown key"),
                ("openings: [{x: 0, y: 0, width: 1}]", "height: missing"),
            ]
        ),
    ],
)
def test_a_wrong_file_is_refused_by_name_on_one_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(tmp_path, TEXT.replace(old, new))
    assert "\n" not in str(refusal.value)


ARROW = [[0.1, 0.0], [1.6, 0.83], [0.0, 1.6], [0.51, 0.8]]  # concave


@pytest.mark.parametrize("points", [ARROW, ARROW[::-1], [*ARROW, ARROW[0]], np.array(ARROW)])
def test_a_polygon_holds_the_cells_whose_centres_are_inside(points):
    centres = np.stack(np.meshgrid(PANEL.surface.x, PANEL.surface.y), -1).reshape(-1, 2)
    inside = Path(ARROW).contains_points(centres).reshape(32, 32)
    assert (panel(1.6, 1.6, outline=points).surface.mask == inside).all()
    assert (panel(1.6, 1.6, openings=[{"Outline": points}]).surface.mask == ~inside).all()


def test_a_rectangle_is_the_same_opening_when_given_by_its_corners():
    box = {"x": 0.125, "y": -1, "width": 0.75, "height": 1.625}  # its edges run through centres
    corners = {"outline": [[0.125, -1], [0.875, -1], [0.875, 0.625], [0.125, 0.625]]}
    first, second = (panel(1.6, 1.6, openings=[each]).surface.mask for each in (box, corners))
    assert (first == second).all()
    assert (~first).sum() == 14 * 12


def test_an_outline_gives_the_size_and_survives_storage(tmp_path):
    shape = f"Outline: {ARROW}, openings: [{{outline: [[1, 0.7], [1.2, 0.8], [1, 0.9]]}}]"
    cell = load(tmp_path, TEXT.replace("width: 1.6, height: 1.6", shape))
    assert (cell.surface.width, cell.surface.height) == (1.6, 1.6)
    assert len({cell, cell.changed(), load(tmp_path, cell.model_dump_json())}) == 1
    cell.surface.mask[:] = False
    assert cell.surface.mask.any()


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
