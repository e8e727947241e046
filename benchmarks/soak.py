"""The soak of docs/safety.md: `arepo run` sprays panel after panel while its memory is measured.

python benchmarks/soak.py [--minutes 30] 2> nodes.log
"""

import sys
import time
from collections import Counter, defaultdict

import numpy as np
import tyro
from rig import SetUp, cell, private_network, running_rig

SAMPLE_INTERVAL = 5.0  # s
WARM_UP = 0.2  # share of the run in which caches and buffers fill
MAX_GROWTH = 2.0  # MB after the warm-up, in any node


def main(minutes: float = 30) -> None:
    """Exits with 1 if a node's memory grew or a node had to be restarted."""
    memory: dict[str, list[float]] = defaultdict(list)  # MB
    with private_network(), running_rig(SetUp(depth=True, servo=True)) as rig:
        while not rig.spraying:
            rig.operate()
        began = sampled = time.monotonic()
        names = {child: name for name, child in cell.nodes_of(rig.graph).items()}
        names[rig.graph] = "launcher"
        while time.monotonic() - began < 60 * minutes:
            rig.operate()
            if time.monotonic() > sampled:
                sampled += SAMPLE_INTERVAL
                for process, name in names.items():  # raises if a node has died
                    used = process.memory_info()  # the kernel may take back what files can refill
                    memory[name].append((used.rss - used.shared) / 1e6)
                plant = rig.plant
                for log in (plant.commands, plant.valves, plant.flow_commands, plant.sprayed_at):
                    log.clear()
        cores = {name: sum(p.cpu_times()[:2]) / (60 * minutes) for p, name in names.items()}

    print("| Node | After warm-up (MB) | At the end (MB) | Share of a core |\n|---|---|---|---|")
    growth = 0.0
    for name, samples in memory.items():
        warm = samples[int(WARM_UP * len(samples)) :]
        tenth = max(len(warm) // 10, 1)
        first, last = np.median(warm[:tenth]), np.median(warm[-tenth:])
        growth = max(growth, last - first)
        print(f"| {name} | {first:.1f} | {last:.1f} | {cores[name]:.1%} |")
    means, spreads = (1e3 * np.array([f(layer) for layer in rig.layers]) for f in (np.mean, np.std))
    print(f"\nlargest growth {growth:.2f} MB; {len(rig.layers)} panels; faults: {rig.faults}")
    if rig.layers:
        print(f"verdicts: {dict(Counter(rig.verdicts))}")
        print(f"mean thickness {means.min():.1f} to {means.max():.1f} mm")
        print(f"roughness {spreads.min():.1f} to {spreads.max():.1f} mm")
    sys.exit(bool(growth > MAX_GROWTH))


if __name__ == "__main__":
    tyro.cli(main)
