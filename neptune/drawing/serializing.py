"""Results as strict JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neptune import __version__


def plain(value: Any) -> Any:
    """Dataclasses, without the fields that they do not print, and arrays as dicts and lists.

    JSON has no NaN or infinity, so they become None.
    """
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value) if field.repr}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    """With `written_by`, by which a later --overwrite knows the file for ours."""
    value = {"written_by": f"neptune {__version__}", **value}
    path.write_text(json.dumps(plain(value), allow_nan=False) + "\n", encoding="utf-8")
