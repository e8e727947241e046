"""A depth camera as a sensor."""

from arepo_core.perception.depth.mapper import DepthMapper

__all__ = ["DepthMapper"]
