"""Limits, timeouts, and the checks of what is measured against what was described."""
