"""From a name to an environment, and to the settings that suit it."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from arepo_core.errors import InputError
from arepo_core.pixels.settings import Settings, Spaces, settings_for
from arepo_sim.pixels.adapter import Adapter, make
from arepo_sim.pixels.control import TASKS, ControlTask
from arepo_sim.pixels.folder import PolicyCard
from arepo_sim.pixels.looks import Clip, Colours, GeneratedClip

PAPER_WINDOW = 200  # simulator steps
SMALL_CONTROL = {  # what `small` takes on the control tasks
    "warm_up": 1000,
    "discount": 0.96,
    "lookahead": 4,
    "learning_rate": 2e-3,
    "temperature": 0.03,
    "auxiliary_rate": 3e-4,
    "horizon": 4,
}


def fit(
    env: str, method: str, preset: str, changes: dict[str, object]
) -> tuple[Settings, Spaces, int | None]:
    """The settings, spaces and action repeat of a new run. `changes` have the last word."""
    settings, repeat = settings_for(method, preset, **changes), TASKS.get(env)
    suited: dict[str, object] = {}
    if repeat and preset == "small":
        suited |= SMALL_CONTROL | {"reward_scale": 1 / repeat}
    elif repeat:
        suited["horizon"] = PAPER_WINDOW // repeat
        if method == "drqv2":
            repeat = 2
            suited |= {"noise_steps": 500_000} if env.endswith("-run") else {}
            suited |= {"lookahead": 1, "batch": 512} if env.startswith("walker") else {}
    with closing(_open(env, settings.frame_size, repeat, preset)) as adapter:
        if adapter.stacked:
            suited["frames"] = 1
        if settings.auxiliary == "trp" and not repeat:
            suited["horizon"] = _horizon(adapter, settings.horizon)
        return settings_for(method, preset, **suited | changes), adapter.spaces, repeat


def open_environment(
    card: PolicyCard, colours: Sequence[Colours] = (), clips: Sequence[Clip | GeneratedClip] = ()
) -> Adapter:
    size = card.settings.frame_size
    adapter = _open(card.env, size, card.repeat, card.preset, colours=colours, clips=clips)
    if adapter.spaces != card.spaces:
        adapter.close()
        raise InputError(f"{card.env} has {adapter.spaces}, but had {card.spaces} in training")
    return adapter


def _open(name: str, size: int, repeat: int | None, preset: str, **looks: Any) -> Adapter:
    if name in TASKS:
        return Adapter(ControlTask(name, size, repeat, preset == "small", **looks), size)
    return Adapter(make(name, ", ".join(TASKS)), size)


def _horizon(adapter: Adapter, longest: int) -> int:
    """At most half a typical episode of random actions, so that windows fit into episodes."""
    random, lengths = np.random.default_rng(0), []
    for seed in range(5):
        adapter.reset(seed)
        over = False
        while not over and adapter.steps < 2 * longest:
            over = adapter.step(random.uniform(-1, 1, adapter.spaces.actions))[-1]
        lengths.append(adapter.steps)
    return max(int(np.median(lengths)) // 2, 1)
