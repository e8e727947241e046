"""Noticing that the camera has moved, from the unsprayed ground beside the surface."""
