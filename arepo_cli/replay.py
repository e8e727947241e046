"""`arepo replay`: the evaluation of recordings."""

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import tyro

HEADINGS = {
    "rrms_mm": "Rrms, mm",
    "rt_mm": "Rt, mm",
    "mean_thickness_mm": "Mean thickness, mm",
    "min_thickness_mm": "Least, mm",
    "in_tolerance_percent": "In tolerance, %",
    "waste_percent": "Waste, %",
}


def replay(
    bags: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="BAG [BAG ...]")],
    model: Path | None = None,
    workcell: Path | None = None,
    remap: Annotated[tuple[str, ...], tyro.conf.UseAppendAction] = (),
    report: Path | None = None,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Judge recorded jobs, and decide them anew.

    Args:
        bags: rosbag2 folders, or bare .mcap or .db3 files.
        model: Another model to compare with the recorded one, on the bag and in simulation.
        workcell: A workcell file, for a bag that holds none.
        remap: A topic's name in the bag, as nozzle/pose:=/tcp_pose; may be repeated.
        report: The folder for the report page, the mesh and the figures.
        seed: Of the simulation that scores --model.
        json: Print one JSON object and nothing else.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # torch's threads only slow so small a simulation
    from arepo_core.errors import InputError
    from arepo_report.folder import begin_report, job_folder, make_folder

    if not bags:
        raise InputError("name at least one bag")
    if report:
        for bag in bags:
            if report.resolve().is_relative_to(bag.resolve()):
                raise InputError(f"the report must not go into the bag {bag}; name another folder")
            if not bag.exists():  # a misspelt name must not cost the last report
                raise InputError(f"cannot read bag {bag}: no such file or folder")
        report = begin_report(report)
        from arepo_report.page import write_overview, write_report
    from arepo_ros.bags.review import review_bag

    results: list[dict[str, Any]] = []
    for bag in bags:
        for review in review_bag(bag, workcell, model, remap, seed):
            results.append(result := review.result)
            if report:
                alone = review.is_only and len(bags) == 1
                folder = report if alone else make_folder(job_folder(report, len(results)))
                result["report"] = str(write_report(review.job, result, folder, review.settings))
        for warning in results[-1]["warnings"]:
            print(f"arepo: warning: {bag}: {warning}", file=sys.stderr)
    page = results[0].get("report")
    if report and len(results) > 1:
        page = str(write_overview(results, report))
    if json:
        summary = results[0] if len(results) == 1 else {"report": page}
        print(dumps(summary | {"results": results}))
        return
    print("\n\n".join(_describe(results)))
    if page:
        print(f"\nReport: {page}")


def _describe(results: Sequence[Mapping[str, Any]]) -> list[str]:
    from arepo_report.words import cautions, figure, waste_note

    recorded = [["As recorded", "Rests on", *HEADINGS.values()]]
    simulated = [["Simulated, not recorded", "Model", *HEADINGS.values()]]
    remarks = []
    for result in results:
        several = sum(other["bag"] == result["bag"] for other in results) > 1
        name = f"{result['bag']} job {result['job']}" if several else result["bag"]
        for basis, figures in result["by_basis"].items():
            recorded.append([name, basis, *(figure(figures[key], 2) for key in HEADINGS)])
        for label, score in (result["simulation"] or {}).get("scores", {}).items():
            entries = (f"{score[key]:.2f} ± {score['interval'][key]:.2f}" for key in HEADINGS)
            simulated.append([name, label, *entries])
        verdict = f"{name}: {result['verdict']}: {result['reason']}"
        said = [verdict, *cautions(result), waste_note(result), *_remarks(result)]
        remarks.append("\n  ".join(said))
    return [_table(recorded), *remarks, *([_table(simulated)] if simulated[1:] else [])]


def _remarks(result: Mapping[str, Any]) -> list[str]:
    remarks = []
    for reason, count in Counter(result["faults"]).items():
        first = result["fault_times_s"][result["faults"].index(reason)]
        again = f" and {count - 1} more times" if count > 1 else ""
        remarks.append(f"Fault at {first:.1f} s{again}: {reason}")
    if decisions := result["decisions"]:
        whose = "Another model, on the recording" if result["other_model"] else "Replayed"
        order = "" if result["exact_order"] else " (the order of the inputs was inferred)"
        remarks.append(
            f"{whose}: {decisions['same']} of {decisions['compared']} decisions as recorded; "
            f"differences of {decisions['median_difference_mm_s']:.1f} mm/s at the median and "
            f"{decisions['max_difference_mm_s']:.1f} at most{order}"
        )
        remarks += [
            "  {difference_mm_s:.0f} mm/s at {time_s:.1f} s, x {x:.2f} m, y {y:.2f} m".format(**at)
            for at in decisions["largest"]
            if result["other_model"]
        ]
    return remarks


def _table(rows: list[list[str]]) -> str:
    """In Markdown, with the first row as its head."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
