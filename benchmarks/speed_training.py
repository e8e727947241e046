"""The training rows of speed.py. Each contender may use both cores."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import numpy as np
import torch
from rig import cell as mock_cell
from speed_cases import PANEL, Row

from arepo_core.methods import METHODS
from arepo_core.planning.course import ACTION_LIMIT
from arepo_core.policy.model import Model
from arepo_core.policy.networks import EMBEDDING, HIDDEN
from arepo_sim.evaluation.jobs import run_jobs
from arepo_sim.scenarios import DUST_1
from arepo_sim.simulator import Simulator
from arepo_sim.task import Task
from arepo_sim.training import train

GOAL = 3.0  # mm of Rrms in dust-1
JOBS, SEED = 16, 1000  # that each contender is scored on, off the clock
ROLLOUT = 512  # steps between updates
PEER_RATES = 3e-4, 1e-3
PATIENCE = 20.0  # s, after which the peer is stopped


def roughness_of(model: Model) -> float:
    outcome = run_jobs(Simulator(PANEL, DUST_1, JOBS, SEED), METHODS[model.method], model.weights)
    return outcome.figures["rrms_mm"].mean()


@torch.inference_mode()
def roughness_with(policy: Callable[[np.ndarray], np.ndarray]) -> float:
    task, final = (
        Task(plant := Simulator(PANEL, DUST_1, JOBS, SEED), METHODS["arpo"]),
        0 * plant.sprayed,
    )
    while (running := ~plant.finished).any():
        task.step(ACTION_LIMIT * torch.tensor(policy(task.features().numpy())))
        final = torch.where(running, plant.error.std((1, 2)), final)
    return 1e3 * final.mean().item()


def time_ours(seed: int) -> float:
    """A run's rates fall to zero at its end, so each length is a run of its own."""
    for steps in itertools.count(2 * ROLLOUT, ROLLOUT):
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            model = train(Path(out), PANEL, "arpo", steps, seed, jobs=16)
            seconds = time.perf_counter() - began
        if roughness_of(model) <= GOAL:
            print(f"arepo: {steps} steps in {seconds:.1f} s", file=sys.stderr)
            return seconds
    raise AssertionError


def time_peer(seed: int, rate: float) -> float:
    """Its settings are ours where they can be. Starting its environments is not counted."""
    from stable_baselines3 import PPO  # only this part needs the `benchmarks` extra
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

    envs = SubprocVecEnv([lambda: gymnasium.make("arepo_sim:Spray-v0", method="arpo")] * 8, "fork")
    networks = {"net_arch": [EMBEDDING, HIDDEN, HIDDEN], "activation_fn": torch.nn.ReLU}
    agent = PPO(
        "MlpPolicy",
        VecNormalize(envs, norm_obs=False, gamma=0.96),
        rate,
        n_steps=ROLLOUT // envs.num_envs,
        batch_size=128,
        n_epochs=3,
        gamma=0.96,
        gae_lambda=0.8,
        policy_kwargs=networks | {"log_std_init": -2.0},
        seed=seed,
    )
    seconds, rrms = 0.0, np.inf
    while rrms > GOAL and seconds < PATIENCE:
        began = time.perf_counter()
        agent.learn(ROLLOUT, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        rrms = roughness_with(lambda features: agent.predict(features, deterministic=True)[0])
    print(f"peer: {agent.num_timesteps} steps in {seconds:.1f} s, {rrms:.2f} mm", file=sys.stderr)
    envs.close()
    return seconds


def race() -> Iterator[Row]:
    """The median of three seeds, after each contender's imports. The peer has its better rate."""
    torch.set_num_threads(1)  # the peer's environments are processes, and ours are a small batch
    with tempfile.TemporaryDirectory() as out:
        train(Path(out), PANEL, "arpo", steps=1, jobs=1)
    ours = np.median([time_ours(seed) for seed in range(3)])
    theirs = min(np.median([time_peer(seed, rate) for seed in range(3)]) for rate in PEER_RATES)
    yield Row(
        f"Training one agent to {GOAL:g} mm in `dust-1`, s", ours, "Stable-Baselines3 PPO", theirs
    )


def two_processes() -> Iterator[Row]:
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    launch += ["--master-addr=127.0.0.1"]
    results = []
    for launcher, threads in ((launch, "1"), ([], "2")):
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": threads}
        with tempfile.TemporaryDirectory() as out:
            command = [*launcher, *mock_cell.AREPO, "train", "--out", out, "--method=arpo"]
            began = time.perf_counter()
            subprocess.check_output([*command, "--steps=100000"], env=environment)
            results.append((time.perf_counter() - began, roughness_of(Model.load(out))))
    (seconds, rrms), (single_seconds, single_rrms) = results
    yield Row("100,000 steps in two processes, s", seconds, "One process", single_seconds)
    yield Row(
        "The roughness (Rrms) of that model in `dust-1`, mm", rrms, "One process", single_rrms
    )
