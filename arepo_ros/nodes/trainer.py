"""Runs `arepo train` as a member of the graph, and ends when the training does."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from arepo_core.methods import method_named
from arepo_core.policy.model import Card
from arepo_ros.cell_node import CellNode
from arepo_ros.connections import lockstep
from arepo_ros.launching.process import POLL_INTERVAL
from arepo_sim.training import Run, training_seed

TOPIC_CELLS = 16 * 1024  # of one agent's jobs together; every step sends them twice


class TrainerNode(CellNode):
    def __init__(self) -> None:
        super().__init__("trainer")
        self.out = Path(self.setting("out", "runs/sim_train"))
        method, steps = self.setting("method", "arepo"), self.setting("steps", 0) or None
        seed, self.jobs = self.setting("seed", 0), self.setting("jobs", 0) or None
        self.link = lockstep.SimulatorLink(self.advertise(lockstep.COMMAND).publish, self.inform)
        self.listen(lockstep.RESULT, self.link.receive)
        plant = self.topic_plant if self.setting("topics", False) else None
        run = Run(self.out, self.cell, method, steps, seed, jobs=self.jobs, plant=plant)
        # On a thread, so that results and stop signals are heard while training waits.
        self.closing, self.worker = False, ThreadPoolExecutor(1)
        self.training = self.worker.submit(self.train, run)
        self.create_timer(POLL_INTERVAL, self.end_with_training)

    def inform(self, news: str) -> None:
        self.get_logger().info(news, throttle_duration_sec=10.0, skip_first=True)

    def topic_plant(self, card: Card) -> lockstep.TopicPlant:
        jobs = self.jobs or max(TOPIC_CELLS // self.cell.surface.mask.size, 1)
        agents = method_named(card.method).agents
        return lockstep.TopicPlant(self.cell, jobs * agents, training_seed(card), self.link)

    def train(self, run: Run) -> None:
        with closing(run.iterations()) as iterations:
            for progress in iterations:
                if self.closing:
                    return
                if progress.saved:
                    self.get_logger().info(str(progress))

    def end_with_training(self) -> None:
        if self.training.done():
            self.training.result()  # raises what the training raised
            self.get_logger().info(f"finished; the model is in {self.out}")
            raise SystemExit(0)

    def close(self) -> None:
        self.closing = True
        self.link.close()
        self.worker.shutdown()
