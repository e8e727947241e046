"""`arepo pixels train` and `arepo pixels evaluate`."""

import json as json_text
import os
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import tyro

from arepo_cli.evaluate import Repeatable

DESCRIPTION = "Learn from images, with policies that keep working when the picture changes."


def train(
    out: Path,
    env: str | None = None,
    method: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    device: str = "cpu",
    overlays: Path | None = None,
    changes: Annotated[Repeatable, tyro.conf.arg(name="set", metavar="NAME=VALUE ...")] = (),
    json: bool = False,
) -> None:
    """Train a policy on images, or resume the run that --out holds.

    Args:
        out: Folder for the policy, its checkpoint, its replay buffer and its TensorBoard log.
        env: A Gymnasium id or module:Id; or cartpole-swingup, cheetah-run, finger-spin,
            walker-run or walker-walk.
        method: sac, rad, drq, svea, trp (the default), drqv2 or crl-vae.
        preset: small (the default), which suits a CPU, or paper.
        steps: The agent's steps, counting those already made. The default is the preset's.
        seed: Seed of the weights and of the episodes; the default is 0.
        device: cpu, or cuda.
        overlays: Folder of images for svea and trp to overlay. By default they are generated.
        changes: Settings to change, such as predictor=gru. docs/pixels.md lists them.
        json: Print one JSON object and nothing else.
    """
    _one_thread()
    from arepo_cli.progress import training_bar
    from arepo_sim.pixels.training import PixelRun

    settings = dict(map(_setting, sum(changes, ())))
    run = PixelRun(out, env, method, preset, steps, seed, device, overlays, settings)
    with redirect_stdout(sys.stderr), training_bar() as show:  # an environment may print
        card = run.train(show)
    summary = f"{out} holds {card.method} after {card.steps} steps of {card.env}"
    print(card.model_dump_json() if json else summary)


def evaluate(
    folder: tyro.conf.Positional[Path],
    variant: str = "train",
    episodes: int = 30,
    data: Path | None = None,
    seed: int = 0,
    device: str = "cpu",
    json: bool = False,
) -> None:
    """Score a policy's mean action.

    Args:
        folder: A folder that `arepo pixels train` wrote.
        variant: train; or, for the control tasks, color_hard or video_easy.
        episodes: Episodes to average.
        data: Folder with color_hard.json and video_easy/. Without it they are generated.
        seed: Seed of the episodes. Training never meets the episodes of any seed.
        device: cpu, or cuda.
        json: Print one JSON object and nothing else.
    """
    _one_thread()
    from arepo_cli.progress import track
    from arepo_sim.pixels import evaluation

    shown = partial(track, description=variant)
    with redirect_stdout(sys.stderr):
        figures = evaluation.evaluate(folder, variant, episodes, data, seed, device, shown)
    if json:
        print(json_text.dumps(figures))
        return
    print("{method} on {env} after {steps} steps; {variant} ({looks})".format(**figures))
    print("return {mean_return:.4g} ± {std_return:.3g} over {episodes} episodes".format(**figures))
    for clip, mean in figures.get("clips", {}).items():
        print(f"  {clip}: {mean:.4g}")


def _one_thread() -> None:
    """Before torch loads. Its calls are short here, and on a busy machine threads wait in turn."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def _setting(text: str) -> tuple[str, object]:
    """A value is JSON, or else a word."""
    name, _, value = text.partition("=")
    try:
        return name, json_text.loads(value)
    except ValueError:
        return name, value
