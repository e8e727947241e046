"""The order in which a region's lanes are followed, so that the valve shuts seldom."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from arepo_core.planning.lanes import PULL, Region, Track

LONGEST_LINK = 6.5  # sigmas, three lanes; a longer link would leave a ridge, and is a hop
HOP_COST = 20.0  # sigmas of travel that take as long as stopping and starting
BEGINNINGS = 12  # of a coat that are tried, the nearest first
LINK_POINTS = 9  # at which a link is checked for leaving the region


def tour(region: Region, coats: Sequence[int], start: NDArray) -> list[Track]:
    """The runs that lay `coats[part]` coats on each part of `region`, from near `start` [2]."""
    runs: list[Track] = []
    lasts = {part: region.coat(part, 0) for part in range(region.part_count) if coats[part]}
    ends = {part: _ends(blocks).reshape(-1, 2) for part, (_, blocks) in lasts.items()}
    while ends:
        part = min(ends, key=lambda part: np.linalg.norm(ends[part] - start, axis=1).min())
        del ends[part]
        for coats_after in reversed(range(coats[part])):
            axis, blocks = region.coat(part, coats_after) if coats_after else lasts[part]
            for block, way in _order(region, blocks, start):
                for lane in _zigzag(blocks[block], way, axis):
                    if runs and not _needs_hop(region, start, lane.corners[0]):
                        lane = joined(runs.pop(), lane)
                    runs.append(lane)
                    start = lane.corners[-1]
    return runs


def joined(first: Track, second: Track) -> Track:
    """One track that sprays straight across from the first to the second."""
    headings = [first.headings, second.headings[:1], second.headings]
    return Track(np.concatenate([first.corners, second.corners]), np.concatenate(headings))


def _needs_hop(region: Region, start: NDArray, ends: NDArray) -> NDArray[np.bool_]:
    """[...] for the straight links from `start` [2] to `ends` [..., 2]."""
    points = np.linspace(start + 0 * ends, ends, LINK_POINTS)
    stray = np.linalg.norm(region.nearest(points)[0] - points, axis=-1).max(0)
    length = np.linalg.norm(ends - start, axis=-1)
    return (length > LONGEST_LINK * region.sigma) | (stray > PULL * region.sigma)


def _ends(blocks: list[list[NDArray]]) -> NDArray:
    """[blocks, 4, 2] m: the start and the end of the first lane, then those of the last."""
    return np.array([[block[i][j] for i in (0, -1) for j in (0, -1)] for block in blocks])


def _order(region: Region, blocks: list[list[NDArray]], start: NDArray) -> list[tuple[int, int]]:
    """Each block, and by which of its `_ends` to enter it: the best of some greedy orders."""
    if not blocks:
        return []
    entries = _ends(blocks).reshape(-1, 2)
    # A zigzag leaves by the other lane, and by the other side if its lanes are odd in number.
    exits = np.arange(len(entries)) ^ np.repeat([2 + len(block) % 2 for block in blocks], 4)

    def costs_from(point: NDArray) -> NDArray:
        distances = np.linalg.norm(entries - point, axis=1) / region.sigma
        hops = distances > LONGEST_LINK
        hops[~hops] = _needs_hop(region, point, entries[~hops])
        return distances + HOP_COST * hops

    first, onward = costs_from(start), [costs_from(point) for point in entries[exits]]

    def greedy(entry: int) -> tuple[float, list[tuple[int, int]]]:
        cost, order, taken = first[entry], [], np.zeros((len(blocks), 4))
        while True:
            order.append(divmod(entry, 4))
            if len(order) == len(blocks):
                return cost, order
            taken[entry // 4] = np.inf
            costs = onward[entry] + taken.ravel()
            entry = int(costs.argmin())
            cost += costs[entry]

    return min(greedy(int(entry)) for entry in first.argsort()[:BEGINNINGS])[1]


def _zigzag(lanes: list[NDArray], way: int, axis: int) -> list[Track]:
    """A block's lanes, to and fro from the end numbered `way`."""
    onwards, forwards = (-1 if way & bit else 1 for bit in (2, 1))
    tracks = []
    for points in lanes[::onwards]:
        heading = np.eye(2)[[axis, 1 - axis]] * [[forwards], [onwards]]
        points = points if len(points) > 1 else points[[0, 0]]  # a leg carries the heading
        tracks.append(Track(points[::forwards], np.tile(heading, (len(points) - 1, 1, 1))))
        forwards = -forwards
    return tracks
