"""`arepo doctor`: checks the live cell, and says what to fix."""

from dataclasses import asdict
from json import dumps
from pathlib import Path


def doctor(
    workcell: Path,
    model: Path | None = None,
    method: str | None = None,
    seconds: float = 3.0,
    save: Path | None = None,
    json: bool = False,
) -> None:
    """Check the live cell and say what to fix. It only listens, with or without `arepo run`.

    Args:
        workcell: The workcell file.
        model: A folder that `arepo train` made; by default the shipped model.
        method: The control method; by default the one that the model was trained for.
        seconds: How long to listen.
        save: A new folder for the camera's last frame and calibration, for `arepo calibrate`.
        json: Print the findings as one JSON object.
    """
    from arepo_ros.doctor.examination import examine

    findings = examine(workcell, model, method, seconds, save)
    errors, warnings = (sum(f.level == level for f in findings) for level in ("error", "warning"))
    if json:
        counts = {"ok": not errors, "errors": errors, "warnings": warnings}
        print(dumps(counts | {"findings": [asdict(finding) for finding in findings]}))
    else:
        for finding in findings:
            print(f"{finding.level:<8} {finding.check:<12} {finding.found}")
            if finding.fix:
                print(f"{'':<21} fix: {finding.fix}")
        print(f"\n{errors} to fix, {warnings} to consider")
    if errors:
        raise SystemExit(1)
