"""Optional packages."""

import sys
from importlib import import_module
from types import ModuleType

from neptune.errors import NeptuneError

_LAST_PYTHON = {"onnxruntime": (3, 14), "h5py": (3, 14)}
"""Packages that have no build for a later Python. The extras in pyproject.toml leave them out there."""


def require(package: str, extra: str, purpose: str) -> ModuleType:
    """Import a package of one of neptune's extras, or say how to install it."""
    try:
        return import_module(package)
    except ModuleNotFoundError:
        if sys.version_info[:2] > (last := _LAST_PYTHON.get(package, sys.version_info[:2])):
            here, there = ("{}.{}".format(*version) for version in (sys.version_info, last))
            raise NeptuneError(
                f"{purpose} needs the package {package}, which has no build for Python {here} yet. Make an "
                f"environment with `python{there} -m venv`, and run `pip install '.[{extra}]'` there, in neptune's "
                "folder. Stores, models and predictions open in both."
            ) from None
        raise NeptuneError(
            f"{purpose} needs the package {package}. Run `pip install {package}`, "
            f"or `pip install '.[{extra}]'` in neptune's folder."
        ) from None
