"""Read an ice model in PPC's format. What the photon engine does not model is refused, not ignored."""

import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyval

from neptune.errors import NeptuneError
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.optics.ice import IceLayers, ice_medium
from neptune.optics.medium import (
    ARRIVAL_COSINES,
    Anisotropy,
    Medium,
    birefringent_kicks,
    birefringent_scattering,
    equally_likely_wavelengths,
)
from neptune.optics.tilt import HEXAGON, NO_TILT, Tilt, line_tilt

PHOTONS_PER_M = 2450.08
"""PPC's count for the standard IceCube module. `wv.dat` holds only the shape of the spectrum."""
MAX_FILE_BYTES = 16 << 20
MAX_LAYERS = 10_000
MAX_SCATTERING_PER_M = 100.0
MIN_ABSORPTION_PER_M = 1e-4
"""Beyond these two, a photon would take all but forever to end."""


def _require(holds: bool | np.bool_, path: Path, cause: str) -> None:
    if not holds:
        raise NeptuneError(f"{path} {cause}. Correct it, or copy it afresh from the published ice model.")


def _read(path: Path, min_rows: int, min_columns: int, first_column_only: bool = False) -> np.ndarray:
    if not path.is_file():
        raise NeptuneError(
            f"{path} is missing. An ice folder holds cfg.txt, icemodel.dat, icemodel.par, wv.dat and as.dat, "
            "and for tilt either tilt.par with tilt.dat, or tilt.set with tilt.map."
        )
    _require(path.stat().st_size <= MAX_FILE_BYTES, path, f"is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        with warnings.catch_warnings(action="ignore"):  # An empty file is reported below.
            table = np.loadtxt(path, ndmin=2, usecols=0 if first_column_only else None, encoding="utf-8")
    except ValueError as error:
        reason = str(error).split(";")[0].rstrip(".")
        raise NeptuneError(f"{path} is not a table of numbers ({reason}). Correct that line.") from None
    _require(len(table) >= min_rows, path, f"has {len(table)} rows, and needs at least {min_rows}")
    _require(table.shape[1] >= min_columns, path, f"has {table.shape[1]} columns, and needs at least {min_columns}")
    _require(np.isfinite(table).all(), path, "holds a number that is not finite")
    return table


def _read_by_depth(path: Path, min_rows: int, min_columns: int) -> np.ndarray:
    """A table whose first column is depth, turned to run from the bottom up."""
    table = _read(path, min_rows, min_columns)
    _require(len(table) <= MAX_LAYERS, path, f"has more than {MAX_LAYERS:,} rows")
    steps = np.diff(table[:, 0])
    even = (steps > 0).all() and np.allclose(steps, steps[:1], rtol=1e-2)
    _require(even, path, "must list depths that grow in even steps in its first column")
    return table[::-1]


def _read_settings(path: Path) -> np.ndarray:
    """The 28 numbers of `cfg.txt`. Older files stop early, and the rest is then zero."""
    given = _read(path, 4, 1, first_column_only=True)[:28, 0]
    _require(not 16 < len(given) < 28, path, f"stops at {len(given)} numbers, within those of birefringence (17-28)")
    settings = np.pad(given, (0, 28 - len(given)))
    _require(0 < settings[1] <= 10, path, f"gives the efficiency {settings[1]:g}, which must lie between 0 and 10")
    _require(0 <= settings[2] <= 1, path, f"gives the Liu share {settings[2]:g}, which must lie between 0 and 1")
    _require(0 <= settings[3] <= 0.99, path, f"gives the mean cosine {settings[3]:g}, which must be from 0 to 0.99")
    _require(np.abs(settings[12:15]).max() <= 2, path, "gives an absorption anisotropy (numbers 13-15) beyond ±2")
    with np.errstate(all="ignore"):
        kicks = birefringent_kicks(settings[16:], np.linspace(0, 1, 101))
    _require((np.abs(kicks) < 1).all(), path, "gives birefringence (numbers 17-28) of over a radian per metre")
    if settings[7] != 0:
        raise NeptuneError(
            f"{path} asks for a column of hole ice, which is not modelled. Set its radius (number 8) to 0, "
            "and describe the hole ice by the acceptance in as.dat."
        )
    return settings


def _read_anisotropy(folder: Path, settings: np.ndarray, table: np.ndarray) -> Anisotropy | None:
    if settings[5:7].any() or table[:, 4:6].any():
        raise NeptuneError(
            f"{folder} uses the older scattering anisotropy, which is not modelled. Use a model with birefringence, "
            "or set numbers 6 and 7 of cfg.txt, and columns 5 and 6 of icemodel.dat, to 0."
        )
    if not settings[12:15].any() and not settings[16:].any():
        return None
    stretch = np.exp(settings[12:15])
    if stretch[0] > stretch[1] == stretch[2]:
        # PPC keeps the mean absorption over directions in this symmetric case alone.
        eccentricity = math.sqrt((stretch[0] / stretch[1]) ** 2 - 1)
        stretch = stretch * math.asinh(eccentricity) / eccentricity / stretch[1]
    strength = table[:, 6] if table.shape[1] > 6 else np.ones(len(table))
    _require((strength >= 0).all(), folder / "icemodel.dat", "has a negative birefringence strength in column 7")
    _require(table.shape[1] <= 7, folder / "icemodel.dat", "has more than the 7 columns that are modelled")
    return Anisotropy(math.radians(settings[4]), stretch, settings[16:], strength)


def read_layers(folder: Path) -> tuple[IceLayers, Anisotropy | None]:
    """The layers of an ice folder, whose scattering leaves out that of birefringence."""
    table = _read_by_depth(folder / "icemodel.dat", 1, 4)
    parameters = _read(folder / "icemodel.par", 4, 1, first_column_only=True)[:, 0]
    _require(len(parameters) in (4, 6), folder / "icemodel.par", f"has {len(parameters)} rows, and needs 4 or 6")
    depth, dust_absorption = table[:, 0], table[:, 2]
    if len(parameters) == 6:
        dust_absorption = (parameters[4] * dust_absorption + parameters[5]) * 400 ** -parameters[1]
    bubbles = np.zeros(len(table))
    if (path := folder / "icemodel.bbl").exists():
        scale, *ends = _read(path, 1, 3)[0, :3]
        _require(min(ends) > 0, path, "must give two positive depths after the scattering")
        bubbles = np.where(depth < min(ends), scale * (1 - depth / ends[0]) * (1 - depth / ends[1]), 0.0)
    layers = IceLayers(
        depth=depth,
        dust_scattering=table[:, 1],
        grey_scattering=bubbles,
        dust_absorption=dust_absorption,
        warming=table[:, 3],
        scattering_exponent=parameters[0],
        absorption_exponent=parameters[1],
        infrared_scale=parameters[2],
        infrared_wavelength=parameters[3],
    )

    # Models with 2D tilt list scattering without birefringence, yet not all carry the `version` file that says so.
    version = 10 if (folder / "tilt.set").exists() else 0
    if (path := folder / "version").exists():
        version = _read(path, 1, 1)[0, 0]
        _require(0 <= version <= 10, path, f"names the convention {version:g}, and only those up to 10 are modelled")
    anisotropy = _read_anisotropy(folder, _read_settings(folder / "cfg.txt"), table)
    if anisotropy is not None and version != 10:
        layers = replace(layers, grey_scattering=bubbles - birefringent_scattering(anisotropy))
    return layers, anisotropy


def _read_shifts(path: Path, columns: int) -> tuple[np.ndarray, np.ndarray]:
    table = _read_by_depth(path, 2, 2)
    _require(table.shape[1] == columns + 1, path, f"has {table.shape[1]} columns, and needs depth and {columns} shifts")
    return ICECUBE_DEPTH_M - table[:, 0], table[:, 1:].T


def _read_hexagon_tilt(folder: Path) -> Tilt:
    path = folder / "tilt.set"
    azimuth, first, step, count, cut = _read(path, 2, 5)[:2, :5].T
    whole = (count % 1 == 0) & (cut % 1 == 0) & (cut >= 2) & (cut <= count) & (count <= 1000)
    centred = (cut - 1 > (count - count[::-1]) / 2).all()
    _require(whole.all() and centred and (step > 0).all(), path, "must give azimuth, start, step, nodes and side")
    basis = np.array([np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth))])
    _require(abs(np.linalg.det(basis)) > 1e-3, path, "gives two parallel axes")
    j, i = np.divmod(np.arange(int(count.prod())), int(count[0]))
    inside = (i - j < cut[0]) & (j - i < cut[1])
    z, listed = _read_shifts(folder / "tilt.map", int(inside.sum()))
    shifts = np.zeros((len(inside), len(z)))
    shifts[inside] = listed
    axes = np.column_stack([np.linalg.inv(basis), -first]) / step[:, None]
    return Tilt(HEXAGON, shifts, float(z[0]), float(np.diff(z).mean()), axes, np.concatenate([count, cut]) - 1)


def _read_tilt(folder: Path) -> Tilt:
    if (folder / "tilt.set").exists() or (folder / "tilt.map").exists():
        return _read_hexagon_tilt(folder)
    if (folder / "tilt.par").exists() or (folder / "tilt.dat").exists():
        nodes = _read(folder / "tilt.par", 2, 2)[:, 1]
        _require((np.diff(nodes) > 0).all(), folder / "tilt.par", "must list growing distances in its second column")
        z, shifts = _read_shifts(folder / "tilt.dat", len(nodes))
        return line_tilt(z, nodes, shifts)
    return NO_TILT


def _read_acceptance(path: Path) -> np.ndarray:
    """The curve's maximum, then its polynomial. A lone number is an acceptance that is the same from all sides."""
    numbers = _read(path, 1, 1, first_column_only=True)[:, 0]
    if numbers[0] <= 0:
        raise NeptuneError(
            f"{path} starts with {numbers[0]:g}, which tells PPC to follow photons to a sensitive part of the module's "
            "surface. That is not modelled. Use an as.dat that lists a curve: its maximum, then its polynomial."
        )
    acceptance = np.clip(polyval(ARRIVAL_COSINES, numbers[1:] if len(numbers) > 1 else numbers), 0, None)
    _require(0 < acceptance.max() <= 2, path, "must give an acceptance whose peak lies between 0 and 2")
    return acceptance


def _read_wavelengths(path: Path) -> np.ndarray:
    cumulative, wavelength = _read(path, 2, 2).T[:2]
    rising = (np.diff(cumulative) >= 0).all() and abs(cumulative[0]) < 1e-3 and abs(cumulative[-1] - 1) < 1e-3
    _require(rising, path, "must list a probability that rises from 0 to 1 in its first column")
    in_range = (np.diff(wavelength) > 0).all() and wavelength[0] >= 200 and wavelength[-1] <= 800
    _require(in_range, path, "must list growing wavelengths between 200 and 800 nm in its second column")
    return equally_likely_wavelengths(wavelength, cumulative)


def read_ice_folder(folder: Path) -> Medium:
    """The ice, and the module's acceptance, of a PPC folder. Its oversize factor is the engine's to choose."""
    settings = _read_settings(folder / "cfg.txt")
    with np.errstate(all="ignore"):  # Overflows are reported below.
        layers, anisotropy = read_layers(folder)
        medium = ice_medium(
            folder.resolve().name,
            layers,
            wavelength=_read_wavelengths(folder / "wv.dat"),
            photons_per_m=PHOTONS_PER_M * float(settings[1]),
            acceptance=_read_acceptance(folder / "as.dat"),
            liu_share=settings[2],
            mean_cosine=settings[3],
            tilt=_read_tilt(folder),
            anisotropy=anisotropy,
        )
    limits = {
        f"scattering between 0 and {MAX_SCATTERING_PER_M:g}": (medium.scattering > 0)
        & (medium.scattering <= MAX_SCATTERING_PER_M),
        f"absorption of at least {MIN_ABSORPTION_PER_M:g}": (medium.absorption >= MIN_ABSORPTION_PER_M)
        & np.isfinite(medium.absorption),
    }
    for wanted, valid in limits.items():
        depth = layers.depth[valid.all(axis=0).argmin()]
        _require(valid.all(), folder / "icemodel.dat", f"with icemodel.par gives no {wanted} per metre at {depth:g} m")
    return medium
