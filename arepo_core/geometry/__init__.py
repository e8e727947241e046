"""Coordinate frames, rotations, and the grid of the surface."""
