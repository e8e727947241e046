"""Where a report goes."""

import itertools
import tempfile
from pathlib import Path

from arepo_core.errors import InputError
from arepo_core.storage.user_files import user_path

PAGE = "report.html"
# Those with a verdict come first.
FILES = "figures.json", PAGE, "figures.csv", "spots.csv", "surface.ply", "job.gif"


def make_folder(path: Path) -> Path:
    """Call it before the work, so that a folder which cannot be written is refused at once."""
    folder = user_path(path).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write the report to {folder}: {error.strerror}") from None
    return folder


def job_folder(folder: Path, number: int) -> Path:
    """Of one among several jobs, counted from 1."""
    return folder / f"job-{number}"


def begin_report(path: Path) -> Path:
    """As `make_folder`. An earlier report goes at once, lest it pass for one that was cut off."""
    folder = make_folder(path)
    jobs = (job_folder(folder, number) for number in itertools.count(1))
    try:
        for place in (folder, *itertools.takewhile(Path.is_dir, jobs)):
            for name in FILES:
                (place / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot replace {error.filename}: {error.strerror}") from None
    return folder
