"""Replays a step of training as one CUDA graph, since its many kernels are small."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

Figures = TypeVar("Figures")


def capture(
    iterate: Callable[[], Figures],
    holders: Callable[[], Iterable[object]],
    generator: torch.Generator,
) -> Callable[[], Figures]:
    """`iterate` as a graph. It must have run once already, and never read a value back.

    `holders` lists the objects whose tensor attributes `iterate` replaces. A graph works on fixed
    addresses, so it ends by copying the new tensors over those that it started from.
    """

    def state() -> list[tuple[object, str, Tensor]]:
        return [
            (holder, name, value)
            for holder in holders()
            for name, value in vars(holder).items()
            if isinstance(value, Tensor)
        ]

    for holder, name, value in state():
        setattr(holder, name, value.clone())  # two attributes must not share an address
    before, graph = state(), torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    # Work on any device but the current one would run once, and be missing from the graph.
    with torch.cuda.device(generator.device), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        figures = iterate()
        for (*_, old), (*_, new) in zip(before, state(), strict=True):
            old.copy_(new)

    def replay(keep_alive: object = before) -> Figures:
        graph.replay()
        return figures

    return replay


class Graphed:
    """Speeds `step` up with a graph for any shapes of input that it meets twice.

    The input is tensors, or tuples of them. The next call overwrites a result.
    """

    def __init__(self, step: Callable[[Any], Any], generator: torch.Generator) -> None:
        self._step, self._generator = step, generator
        self._inputs: dict[tuple, Any] = {}
        self._graphs: dict[tuple, Callable[[], Any]] = {}

    def __call__(self, inputs: Any) -> Any:
        shapes = tuple(leaf.shape for leaf in tree_leaves(inputs))
        if shapes not in self._inputs:
            self._inputs[shapes] = tree_map(torch.clone, inputs)
            return self._step(self._inputs[shapes])
        held = self._inputs[shapes]
        tree_map(Tensor.copy_, held, inputs)
        if shapes not in self._graphs:
            self._graphs[shapes] = capture(lambda: self._step(held), tuple, self._generator)
        return self._graphs[shapes]()
