"""Judging the jobs in a bag: which model to replay them with, and what came of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arepo_core.errors import InputError
from arepo_core.methods import Method
from arepo_core.policy.model import Model, choose
from arepo_core.workcell import Workcell
from arepo_report.figures import assess
from arepo_report.record import JobRecord
from arepo_ros.bags.bag_format import model_hash
from arepo_ros.bags.reader import Bag
from arepo_ros.bags.recording import Recording
from arepo_ros.bags.replay import JobReplay


@dataclass(frozen=True)
class Review:
    """One replayed job, with its figures."""

    job: JobRecord
    result: dict[str, Any]  # what the report says, fit for JSON
    is_only: bool  # of its bag

    @property
    def settings(self) -> dict[str, object]:
        result = self.result
        return {
            "Bag": result["bag"],
            "Method": result["method"],
            "Replayed model": result["model_hash"] or "none",
            "Recorded model": result["recorded_model_hash"] or "none",
            "Heightmaps made from images": result["frames_from_images"],
        }


def _stand_in(cell: Workcell) -> tuple[Method, Model | None]:
    """The shipped model, or the planner where that does not fit: a verdict needs neither."""
    try:
        return choose(cell, None, None)
    except InputError:
        return choose(cell, None, "planner")


def review_bag(
    path: Path,
    workcell: Path | None = None,
    model: Path | None = None,
    remaps: Sequence[str] = (),
    seed: int = 0,
) -> Iterator[Review]:
    """Each job in turn. A `model` is also scored in simulation, beside the recorded one."""
    with Bag(path) as bag:
        recording = Recording(bag, workcell, remaps)
        cell, (at_hand, folder) = recording.cell, recording.find_model()
        models = {"recorded": choose(cell, folder, recording.method)} if at_hand else {}
        if model:
            models["given"] = choose(cell, model, None)
        elif not at_hand:
            models["given"] = _stand_in(cell)
        method, replayed = models.get("given") or models["recorded"]
        digest = model_hash(model or folder) if replayed else ""
        is_recorded = digest == recording.model_hash
        if is_recorded:
            models = {"recorded": (method, replayed)}
        if recording.model_hash and not at_hand and not is_recorded:
            bag.warn(
                f"the recorded model ({recording.model_hash[:19]}...) is not at hand; "
                "give its folder as --model to reproduce the decisions"
            )
        if recording.dry_run:
            bag.warn("this was a dry run: the estimate shows material that was only imagined")
        replay = JobReplay(recording, method, replayed, is_recorded)

        def review(job: JobRecord, number: int, is_only: bool) -> Review:
            result = assess(job) | {
                "bag": str(path),
                "job": number,
                "method": method.name,
                "model_hash": digest,
                "recorded_model_hash": recording.model_hash,
                "other_model": not is_recorded and bool(model or recording.method),
                "exact_order": replay.exact_order,
                "frames_from_images": replay.decoder.camera.mapped,
                "simulation": None,
                "warnings": list(bag.warnings),
            }
            if model and len(job.timeline.time):
                from arepo_sim.evaluation.fitted import score_models  # torch is slow to import

                result["simulation"] = score_models(job, models, seed)
            return Review(job, result, is_only)

        # Each job waits for the next, so that the last carries what only the bag's end reveals.
        last, count = None, 0
        for count, job in enumerate(replay.jobs(), 1):
            if last:
                yield review(last, count - 1, False)
            last = job
        if last is None:
            raise bag.unusable("no job was sprayed in it")
        yield review(last, count, count == 1)
