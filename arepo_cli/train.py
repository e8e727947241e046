"""`arepo train`."""

import shlex
import sys
from pathlib import Path


def train(
    out: Path,
    workcell: Path | None = None,
    method: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    device: str = "cpu",
    jobs: int | None = None,
    teacher: Path | None = None,
) -> None:
    """Train agents in simulation, or resume the run that --out holds.

    Args:
        out: Folder for the model, its checkpoint and its TensorBoard log.
        workcell: Workcell file. The default is the benchmark panel.
        method: What to train; the default is arepo. docs/training.md lists the others.
        steps: Steps of each agent, counting those already made.
        seed: Seed of the weights and of the simulated jobs; the default is 0.
        device: cpu, or cuda.
        jobs: Jobs that each agent sprays side by side in a process. The default suits the device.
        teacher: A model trained only in dust, to start from and carry over to every visibility.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from arepo_core import Workcell
    from arepo_core.policy.model import Model
    from arepo_sim import training
    from arepo_sim.training import team

    if not team.leads():
        for _ in training.Run(out, device=device, jobs=jobs).iterations():
            pass
        return
    cell = Workcell.load(workcell) if workcell else None
    taught_by = Model.load(teacher) if teacher else None
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=None)

        def show(now: training.Progress) -> None:
            text = "Rrms " + " ".join(f"{value:.1f}" for value in now.rrms_mm) + " mm"
            text = text.replace("nan", "-")
            bar.update(task, completed=now.steps, total=now.total, description=text)
            if now.saved and not console.is_terminal:
                console.print(f"step {now.steps} of {now.total}: {text}")

        command = shlex.join(["arepo", *sys.argv[1:]])
        model = training.train(
            out, cell, method, steps, seed, device, jobs, command, teacher=taught_by, report=show
        )
    print(f"{out} holds {model.method} after {model.steps} steps of each agent")
