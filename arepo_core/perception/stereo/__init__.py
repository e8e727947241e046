"""A stereo pair as a sensor."""

from arepo_core.perception.stereo.mapper import StereoMapper

__all__ = ["StereoMapper"]
