"""A job's report: one self-contained page, the same animation as a GIF, and the exports."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from arepo_core.storage.writing import replace_file
from arepo_report import charts, exports, words
from arepo_report.figures import BASES, FIGURES, SPOT_KEYS, as_built
from arepo_report.folder import PAGE
from arepo_report.pictures import choose_moments, draw_as_built, draw_frames, draw_thickness
from arepo_report.record import JobRecord

FRAMES = 48  # each is embedded in the page, which should stay small enough to mail
FRAME_MS, LAST_FRAME_MS = 160, 2500  # the finished surface stays long enough to look at

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
)


def write_report(
    job: JobRecord, result: Mapping[str, Any], folder: Path, settings: Mapping[str, object]
) -> Path:
    """Returns the page. `result` is the job's `assess`, and `settings` say how it was run."""
    moments = choose_moments(job, FRAMES)
    frames = draw_frames(job, moments)
    durations = [FRAME_MS] * (len(frames) - 1) + [LAST_FRAME_MS]
    frames[0].save(
        folder / "job.gif", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    heights, basis = as_built(job).heights, result["basis"]
    exports.write_mesh(job.cell.surface, heights, BASES[basis], folder / "surface.ply")
    exports.write_csv(SPOT_KEYS, result["spots"], folder / "spots.csv")
    page = _write_page(
        "report.html",
        folder,
        result=result,
        cell=job.cell,
        settings=settings,
        as_built=_data_url(draw_as_built(job, result["spots"], basis)),
        thickness=job.cell.surface.min_thickness and _data_url(draw_thickness(job, basis)),
        valve_band=charts.valve_band(job),
        charts=charts.charts(job),
        chart_size=(charts.WIDTH, charts.HEIGHT),
        span=charts.time_span(job),
        moments=[
            {
                "picture": _data_url(frame),
                "shown": duration,
                "time": moment.time,
                "stage": moment.stage,
                "flow": 1e3 * moment.flow,
                "weights": job.timeline.weights_at(moment.time).tolist(),
            }
            for moment, frame, duration in zip(moments, frames, durations, strict=True)
        ],
    )
    exports.write_figures([result], folder / "figures.csv")
    exports.write_json(result, folder / "figures.json")  # last: it vouches for the others
    return page


def write_overview(results: Sequence[Mapping[str, Any]], folder: Path) -> Path:
    """One table of several jobs, each of whose reports lies in a folder of its own in `folder`."""
    links = [Path(result["report"]).relative_to(folder).as_posix() for result in results]
    page = _write_page("report_overview.html", folder, jobs=zip(results, links, strict=True))
    exports.write_figures(results, folder / "figures.csv")
    exports.write_json({"results": results}, folder / "figures.json")
    return page


def _write_page(template: str, folder: Path, **values: object) -> Path:
    text = TEMPLATES.get_template(template).render(
        FIGURES=FIGURES, BASES=BASES, words=words, **values
    )
    replace_file(folder / PAGE, text.encode(errors="replace"))
    return folder / PAGE


def _data_url(frame: Image.Image) -> str:
    buffer = io.BytesIO()
    frame.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
