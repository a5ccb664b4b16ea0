"""Backgrounds, and other differences between data and simulation, applied to events."""

from neptune.shifts.registry import register_shift

__all__ = ["register_shift"]
