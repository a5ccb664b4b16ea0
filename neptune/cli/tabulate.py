"""`neptune tabulate`: yield tables for the table engine and the likelihood fits."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from neptune.optics.medium import Z_MAX, Z_MIN, Scaling
from neptune.progress import note

COMMON = ("ice", "quick")


@dataclass(frozen=True, kw_only=True)
class Options(Scaling):
    """Run the same command again to resume after an interruption."""

    ice: str = "ice"
    """A PPC ice folder, or a built-in medium: ice or water."""
    out: Path
    """The folder to write."""
    quick: bool = False
    """Make coarser and noisier tables, in a few minutes."""
    steps: int | None = None
    """Photon steps at each depth of clear ice: 50 million, or 10 million with --quick."""
    z_min: float = Z_MIN
    """Lowest module to cover, in metres above a depth of 1948.07 m, which is IceCube's z. Leave room for the tilt."""
    z_max: float = Z_MAX
    """Highest module to cover."""
    seed: int = 0
    """The same seed gives the same tables on any number of threads."""
    overwrite: bool = False
    """Replace finished tables."""


def run(options: Options) -> None:
    from neptune.optics.tabulate import QUICK, TabulationConfig, tabulate

    config = QUICK if options.quick else TabulationConfig()
    steps = config.steps if options.steps is None else options.steps
    config = replace(config, steps=steps, z_min=options.z_min, z_max=options.z_max, seed=options.seed)
    scaling = Scaling(**{field.name: getattr(options, field.name) for field in fields(Scaling)})
    tables = tabulate(options.ice, options.out, config, scaling, options.overwrite)
    note(f"Wrote the tables of {tables.name} to {options.out}.")
