"""Settings dataclasses from plain values, with the same checks as the command line."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from neptune.errors import NeptuneError


def from_values[Settings](kind: type[Settings], values: Mapping[str, Any], name: str) -> Settings:
    """Build the dataclass `kind` from JSON values. Messages call it `name`."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, name)
    try:
        return parser.instantiate(parser.parse_object({name: dict(values)}))[name]
    except ArgumentError as error:
        raise NeptuneError(f"{' '.join(str(error).split()).rstrip('.')}.") from None


def with_changes(settings: Any, changes: Mapping[str, Any], name: str) -> Any:
    """A copy of a dataclass with some fields set from a user's text or values."""
    return from_values(type(settings), asdict(settings) | dict(changes), name) if changes else settings


def check_ranges(settings: Any, ranges: Mapping[str, tuple[float, float]], prefix: str = "") -> None:
    """Refuse any field that is set and lies outside its range. Messages name the option --PREFIXfield."""
    for name, (low, high) in ranges.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
            raise NeptuneError(f"--{prefix}{name} must be {span}{' GeV' * name.endswith('energy')}, got {value:g}.")
