"""Training over topics, against the built-in simulator's node and one written apart from it."""

import os
import runpy
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from arepo.msg import StepCommand, StepResult
from domains import own_ros
from plant import WORKCELL, Peer

from arepo_core import InputError, Workcell
from arepo_core.policy.model import Model
from arepo_ros.connections.lockstep import SimulatorLink, TopicPlant
from arepo_ros.launching.simulated_graphs import training_graph
from arepo_ros.network import SIM_NAMESPACE
from arepo_ros.nodes import trainer, training_sim

EXAMPLE = Path(__file__).parents[1] / "examples/own_simulator.py"
OwnSimulator = runpy.run_path(str(EXAMPLE))["OwnSimulator"]


@pytest.fixture
def workcell(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "nice", lambda _: 0)  # the nodes share the tests' process
    (tmp_path / "cell.yaml").write_text(WORKCELL)
    return tmp_path / "cell.yaml"


@contextmanager
def training(workcell, out):
    with own_ros(
        f"__ns:={SIM_NAMESPACE}", workcell=workcell, out=out, steps=40, jobs=2, topics=True
    ):
        peer, node = Peer(SIM_NAMESPACE), trainer.TrainerNode()
        peer.spinner.add_node(node)
        try:
            yield peer
        finally:
            node.close()


def train(workcell, out, simulator, greetings):
    """The weights and the steps commanded, with a simulator that misses some greetings."""
    with training(workcell, out) as peer:
        commands = []
        peer.create_subscription(StepCommand, "train/command", commands.append, 100)
        peer.wait_for(lambda: len(commands) >= greetings)
        peer.spinner.add_node(simulator())
        with pytest.raises(SystemExit, match="0"):
            peer.wait_for(lambda: False)
    return Model.load(out).weights, [command for command in commands if command.step]


def test_what_is_learnt_depends_on_the_simulator_and_not_on_timing(workcell, tmp_path):
    def own():
        return OwnSimulator(Workcell.load(workcell))

    first, _ = train(workcell, tmp_path / "first", own, greetings=0)
    second, commands = train(workcell, tmp_path / "second", own, greetings=2)
    builtin, _ = train(workcell, tmp_path / "builtin", training_sim.TrainingSimNode, greetings=0)
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert not all(np.array_equal(first[name], builtin[name]) for name in first)
    assert [command.step for command in commands] == list(range(1, len(commands) + 1))
    assert len(commands) > 15
    assert all(len(command.restart) == 6 for command in commands)
    assert not any(command.duration and any(command.restart) for command in commands)


def test_a_trainer_without_a_simulator_still_ends(workcell, tmp_path):
    with training(workcell, tmp_path / "model") as peer:
        commands = []
        peer.create_subscription(StepCommand, "train/command", commands.append, 1)
        peer.wait_for(lambda: commands)
    assert commands[0].step == 0
    assert not (tmp_path / "model/model.json").exists()


def scripted_plant(cell, change):
    """One job whose surface is as high, in mm, as the step's number."""

    def answer(command):
        heights = [command.step / 1000] * cell.surface.mask.size
        seen = [9.0, np.inf, *heights[2:]]
        fields = {"heightmap": seen, "surface": heights, "position": [0.0, 0.0], "sprayed": [0.0]}
        if change is not None or command.step < 2:
            wrong = change if command.step > 1 else {}
            link.receive(StepResult(**{"step": command.step} | fields | wrong))

    link = SimulatorLink(answer, print, patience=0.01)
    return TopicPlant(cell, 1, 0, link)


def test_the_substrate_is_the_surface_at_the_last_restart(workcell):
    plant = scripted_plant(Workcell.load(workcell), {})
    plant.move(torch.zeros(1, 2), 0.25)
    assert (plant.surface - plant.world.substrate).mean() == pytest.approx(0.001)
    assert plant.look().isnan().sum() == 2
    assert plant.metered_flow().isnan().all()
    plant.restart(torch.tensor([True]))
    assert plant.world.substrate.mean() == pytest.approx(0.003)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (None, "did not answer step 2"),
        ({"step": 1}, "exactly one simulator"),
        ({"surface": [0.0]}, "surface has 1 numbers.*1 x 16 x 24"),
        ({"position": [0.0, np.nan]}, "position is not finite"),
    ],
)
def test_a_wrong_answer_is_refused_by_name(workcell, change, words):
    plant = scripted_plant(Workcell.load(workcell), change)
    with pytest.raises(InputError, match=words):
        plant.move(torch.zeros(1, 2), 0.25)


def test_the_graph_has_a_training_simulator_only_when_asked(workcell, tmp_path):
    plain = training_graph(workcell, tmp_path)

    def added(source, simulator="builtin"):
        graph = training_graph(workcell, tmp_path, source=source, simulator=simulator)
        return {node.name for node in graph.nodes} ^ {node.name for node in plain.nodes}

    assert added("topics") == {"training_sim"}
    assert added("internal") == added("topics", "external") == set()
    with pytest.raises(InputError, match="source:=topics"):
        added("internal", "external")
