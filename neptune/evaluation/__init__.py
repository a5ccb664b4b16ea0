"""Metrics, plots and reports."""

SAMPLED_EVENTS = 10_000
"""By default, the costlier figures of `inspect` and `compare` come from at most so many events."""
