"""Importing a user's module, which registers their backbones, heads, objectives, readers and shifts."""

import sys
from importlib import import_module
from pathlib import Path

from neptune.errors import NeptuneError


def load_plugin(name: str) -> None:
    """`name` is a module, which may lie in the current folder, or the path of a .py file."""
    path = Path(name).expanduser()
    module, folder = (path.stem, path.parent) if path.suffix == ".py" else (name, Path())
    if (search := str(folder.resolve())) not in sys.path:
        sys.path.append(search)
    try:
        found = import_module(module).__file__
    except Exception as error:  # Anything can go wrong in the user's code.
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise NeptuneError(f"The plugin {name} was not found. Give --plugin a .py file, or a module.") from None
        raise NeptuneError(
            f"The plugin {name} cannot be imported ({type(error).__name__}: {error}). Run it with python to see where."
        ) from None
    if path.suffix == ".py" and Path(found or "").resolve() != path.resolve():
        raise NeptuneError(f"The plugin {name} has the name of another module ({found}). Rename the file.")
