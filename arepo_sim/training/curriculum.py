"""The environment that each agent trains in."""

from collections.abc import Callable
from dataclasses import replace

from numpy.random import Generator, default_rng

from arepo_core.methods import Method
from arepo_sim.scenarios import BENCHMARK, DUST_1, Scenario

MOST_DROPPED, MOST_PLUME = 0.95, 0.85  # as in dust-3, the worst air that a model is meant for


def _on_some_arm(scenario: Scenario, random: Generator) -> Scenario:
    """One time in five, the small lag and delay of a good real arm."""
    real = random.random() < 0.2
    return replace(
        scenario,
        relief=random.uniform(0.02, 0.08),
        arm_lag=real * random.uniform(0, 0.15),
        command_delay=real * random.uniform(0, 0.08),
    )


def _up_to(most: float, random: Generator) -> float:
    """From 0 to `most`, and often at either end, where a network has least to go by."""
    return most * min(max(random.uniform(-0.25, 1.1), 0.0), 1.0)


def _any_flow(dropped: float, plume: float, random: Generator, metered: bool = False) -> Scenario:
    scenario = Scenario(dropped, plume, metered=metered)
    return replace(scenario, flow_spread=1.0) if random.random() < 0.25 else scenario


def clear(random: Generator) -> Scenario:
    """The flow is known soon, from a small plume or from a meter."""
    dropped, light, any_plume = (_up_to(most, random) for most in (MOST_DROPPED, 0.3, MOST_PLUME))
    kinds = (
        (0.1, BENCHMARK["steady"]),
        (0.15, DUST_1),
        (0.1, BENCHMARK["metered"]),
        (0.15, _any_flow(0.0, 0.0, random, metered=random.random() < 0.25)),
        (0.35, _any_flow(dropped, light, random)),
        (0.15, _any_flow(dropped, any_plume, random, metered=True)),
    )
    chosen = random.choice(len(kinds), p=[chance for chance, _ in kinds])
    return _on_some_arm(kinds[chosen][1], random)


def dusty(random: Generator) -> Scenario:
    """The plume hides from 30 to 90% of the surface."""
    plume = random.choice([0.5, MOST_PLUME, random.uniform(0.3, 0.9)], p=[0.25, 0.25, 0.5])
    if random.random() < 0.5:
        return _on_some_arm(Scenario(0.6 + 0.41 * plume, plume), random)
    return _on_some_arm(_any_flow(_up_to(MOST_DROPPED, random), plume, random), random)


def wayward(random: Generator) -> Scenario:
    """The cell is not as it was described, or its flow is far from nominal."""

    def sometimes(low: float, high: float, otherwise: float = 0.0) -> float:
        return random.uniform(low, high) if random.random() < 0.5 else otherwise

    air = DUST_1
    if random.random() < 0.6:
        air = Scenario(_up_to(MOST_DROPPED, random), _up_to(0.4, random))
    if random.random() < 0.2:
        return replace(air, flow_spread=BENCHMARK["surge"].flow_spread)
    return replace(
        air,
        flow_level=2 ** sometimes(-3, 0.4),
        relief=random.uniform(0.02, 0.08),
        footprint_scale=sometimes(0.8, 1.2, 1.0),
        ovality=1.4 ** sometimes(-1, 1),
        shape="flat-top" if random.random() < 0.3 else "gaussian",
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
