"""The environment that each agent trains in."""

from collections.abc import Callable
from dataclasses import replace

from numpy.random import Generator, default_rng

from arepo_core.methods import Method
from arepo_sim.scenarios import BENCHMARK, DUST_1, Scenario


def _on_some_arm(scenario: Scenario, random: Generator) -> Scenario:
    """One time in five, the small lag and delay of a good real arm."""
    real = random.random() < 0.2
    return replace(
        scenario,
        relief=random.uniform(0.02, 0.08),
        arm_lag=real * random.uniform(0, 0.15),
        command_delay=real * random.uniform(0, 0.08),
    )


def clear(random: Generator) -> Scenario:
    """The flow is known soon, from light dust or from a meter."""
    name = random.choice(["steady", "dust-1", "metered"], p=[0.25, 0.5, 0.25])
    return _on_some_arm(BENCHMARK[name], random)


def dusty(random: Generator) -> Scenario:
    """The plume hides from 30 to 90% of the surface."""
    plume = random.choice([0.5, 0.85, random.uniform(0.3, 0.9)])
    return _on_some_arm(Scenario(0.6 + 0.41 * plume, plume), random)


def wayward(random: Generator) -> Scenario:
    """The cell is not as it was described, or its flow is far from nominal."""

    def sometimes(low: float, high: float, otherwise: float = 0.0) -> float:
        return random.uniform(low, high) if random.random() < 0.5 else otherwise

    if random.random() < 0.2:
        return BENCHMARK["surge"]
    return replace(
        DUST_1,
        plume=random.uniform(0.05, 0.4),
        flow_level=2 ** sometimes(-3, 0.4),
        relief=random.uniform(0.02, 0.08),
        footprint_scale=sometimes(0.8, 1.2, 1.0),
        ovality=1.4 ** sometimes(-1, 1),
        flat_top=random.random() < 0.3,
        off_axis=sometimes(-0.4, 0.4),
        rebound=sometimes(0, 0.2),
        arm_lag=sometimes(0, 0.3),
        arm_speed=sometimes(0.75, 1.0, 1.0),
        command_delay=sometimes(0, 0.12),
        frame_delay=sometimes(0, 0.4),
    )


ENVIRONMENTS: tuple[Callable[[Generator], Scenario], ...] = (clear, dusty, wayward)


def training_scenarios(method: Method, jobs: int, seed: int) -> list[Scenario]:
    """A scenario for each of `jobs` jobs of each agent, agent by agent."""
    random = default_rng(seed)
    if method.agents == 1 and not method.randomised:
        return [DUST_1] * jobs
    return [
        ENVIRONMENTS[(job if method.randomised else agent) % len(ENVIRONMENTS)](random)
        for agent in range(method.agents)
        for job in range(jobs)
    ]
