"""Trains image learners with equal steps and three seeds, and scores them as the picture changes.

    python benchmarks/pixels.py --out runs/pixels [--data FOLDER] [--preset paper --device cuda]

It resumes where it stopped. After every run it writes table.md and learning.png into --out,
for all the runs there that have these steps and were scored in this way.
"""

import json
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from matplotlib.figure import Figure

from arepo_core.pixels.settings import DEFAULT_STEPS, METHODS
from arepo_core.storage.writing import replace_file
from arepo_sim.pixels.evaluation import evaluate
from arepo_sim.pixels.folder import RETURNS
from arepo_sim.pixels.looks import VARIANTS
from arepo_sim.pixels.training import PixelRun

SCORES = "scores.json"
SMOOTHING = 8  # episodes
# A name for each row of the table, with its method and its changes to the preset.
ROWS: dict[str, tuple[str, dict[str, Any]]] = {name: (name, {}) for name in METHODS} | {
    "trp-strong-critic": ("trp", {"strong_critic": True}),
    "trp-gru": ("trp", {"predictor": "gru"}),
    "trp-mlp": ("trp", {"predictor": "mlp"}),
    "svea-convolution": ("svea", {"strong": "convolution"}),
}


def scored(folder: Path, protocol: dict[str, Any]) -> dict[str, Any]:
    """The scores that `folder` has under this protocol."""
    saved = json.loads((folder / SCORES).read_text()) if (folder / SCORES).exists() else {}
    return saved if saved.get("protocol") == protocol else {"protocol": protocol}


def summarise(out: Path, protocol: dict[str, Any]) -> str:
    lines = [f"| Method | Seeds | {' | '.join(VARIANTS)} | CPU minutes a run |", "|---" * 6 + "|"]
    figure = Figure((7, 3.6), layout="constrained")
    plot = figure.subplots()
    for row in ROWS:
        runs = {folder: scored(folder, protocol) for folder in sorted(out.glob(f"{row}/seed*"))}
        runs = {folder: scores for folder, scores in runs.items() if VARIANTS[-1] in scores}
        if not runs:
            continue
        cells, colour = [f"`{row}`", str(len(runs))], f"C{len(lines) - 2}"
        for variant in VARIANTS:
            means = [scores[variant]["mean_return"] for scores in runs.values()]
            each = f" ({', '.join(f'{mean:.0f}' for mean in means)})" * (len(means) > 1)
            cells.append(f"{np.mean(means):.0f}{each}")
        cells.append(f"{np.mean([scores['cpu_seconds'] for scores in runs.values()]) / 60:.1f}")
        lines.append(f"| {' | '.join(cells)} |")
        for number, folder in enumerate(runs):
            episodes = np.array(json.loads((folder / RETURNS).read_text()))  # step, and return
            window = min(SMOOTHING, len(episodes))
            curve = [
                np.convolve(column, np.ones(window) / window, "valid") for column in episodes.T
            ]
            plot.plot(*curve, colour, linewidth=1, label=None if number else row)
    plot.set(xlabel="agent steps", ylabel=f"training return, mean of {SMOOTHING} episodes")
    plot.set(title=protocol["env"], ylim=(0, 1000))
    plot.legend(loc="upper left")
    figure.savefig(out / "learning.png", dpi=90)
    (out / "table.md").write_text(table := "\n".join(lines) + "\n")
    return table


def main(
    out: Path,
    env: str = "cartpole-swingup",
    preset: str = "small",
    rows: tuple[str, ...] = ("trp", "sac", "svea", "drq"),
    seeds: tuple[int, ...] = (0, 1, 2),
    steps: int | None = None,
    episodes: int = 30,
    data: Path | None = None,
    device: str = "cpu",
) -> None:
    """Args:
    rows: Methods, or trp-strong-critic, trp-gru, trp-mlp and svea-convolution.
    episodes: For each variant. A multiple of the number of clips weighs them equally.
    data: Folder with the benchmark's colours and clips. Without it they are generated.
    """
    steps = steps or DEFAULT_STEPS[preset]
    protocol = {"env": env, "steps": steps, "episodes": episodes, "data": data and str(data)}
    for seed, row in product(seeds, rows):
        folder, (method, changes) = out / row / f"seed{seed}", ROWS[row]
        scores = scored(folder, protocol)
        if missing := [variant for variant in VARIANTS if variant not in scores]:
            card = PixelRun(
                folder, env, method, preset, steps, seed, device, changes=changes
            ).train()
            if card.steps != steps:
                raise SystemExit(f"{folder} has {card.steps} steps already; choose another --out")
            scores["cpu_seconds"] = card.cpu_seconds
        for variant in missing:
            scores[variant] = evaluate(folder, variant, episodes, data, device=device)
            replace_file(folder / SCORES, json.dumps(scores).encode())
        print(summarise(out, protocol), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
