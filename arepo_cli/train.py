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
    from arepo_cli.progress import training_bar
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
    command = shlex.join(["arepo", *sys.argv[1:]])
    with training_bar() as show:
        model = training.train(
            out, cell, method, steps, seed, device, jobs, command, teacher=taught_by, report=show
        )
    print(f"{out} holds {model.method} after {model.steps} steps of each agent")
