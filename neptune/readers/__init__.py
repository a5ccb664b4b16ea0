"""Open stores and foreign files. docs/data.md describes the formats."""

from neptune.readers.geometry import read_geometry
from neptune.readers.opening import convert, open_data, read_events
from neptune.readers.options import ReadOptions
from neptune.readers.plugins import register_reader

__all__ = ["ReadOptions", "convert", "open_data", "read_events", "read_geometry", "register_reader"]
