"""Collecting the agents' votes on one belief, without waiting for the dead."""

from typing import Generic, TypeVar

Vote = TypeVar("Vote")


class Ballot(Generic[Vote]):
    """Collects the agents' proposals for one belief.

    Beliefs are named by their time, in seconds. A vote may arrive before its belief.
    """

    def __init__(self, agents: int) -> None:
        self._latest: list[tuple[float, Vote] | None] = [None] * agents
        self._awaited = set(range(agents))
        self._heard: set[int] = set()
        self._belief: float | None = None

    def open(self, belief: float) -> None:
        self._belief = belief

    def cast(self, agent: int, belief: float, vote: Vote) -> None:
        """Even a late vote shows that its agent is alive, and worth waiting for next time."""
        self._latest[agent] = belief, vote
        self._heard.add(agent)

    @property
    def complete(self) -> bool:
        """Whether every agent that was heard in the last round has voted in this one."""
        voted = {agent for agent, vote in enumerate(self._votes()) if vote is not None}
        return bool(voted) and self._awaited <= voted

    def close(self) -> list[Vote | None]:
        """Each agent's vote on the open belief; None for one that gave none."""
        votes = self._votes()
        self._awaited, self._heard, self._belief = self._heard, set(), None
        return votes

    def _votes(self) -> list[Vote | None]:
        return [cast[1] if cast and cast[0] == self._belief else None for cast in self._latest]
