"""Scoring methods on simulated jobs."""
