"""Settings dataclasses from plain values, with the same checks as the command line."""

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


def check_sizes(name: str, settings: Any, limits: Mapping[str, int]) -> None:
    """Refuse sizes far beyond any use, before they take the memory."""
    for field, limit in limits.items():
        if (size := getattr(settings, field)) > limit:
            raise NeptuneError(f"{name}.{field} is {size:,}, above the limit of {limit:,}. Lower it.")
