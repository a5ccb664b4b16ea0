"""Kinds of optical module: how well one of their PMTs sees light, by wavelength and by angle.

docs/optics.md gives the source of every curve.
"""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import yaml

from neptune.errors import NeptuneError
from neptune.events.arrays import MODULE_LAYOUTS
from neptune.optics.medium import ARRIVAL_COSINES, WAVELENGTHS
from neptune.settings import from_values

SPECTRUM_NM = np.arange(270.0, 680.0)
STANDARD_KIND = {"ice": "dom", "water": "km3net"}
"""The module that each medium's spectrum and `Medium.acceptance` stand for."""
MODULE_RADIUS_M = {"ice": 0.1651, "water": 0.216}
MAX_PMTS = 256
_MAX_FILE_BYTES = 1 << 20

_NM = [280, 300, 320, 340, 360, 380, 400, 450, 500, 550, 600, 650, 680]
_DOM_AREA_CM2 = np.array([0, 0, 5.6, 36.0, 74.6, 99.2, 111.0, 104.5, 79.8, 37.6, 17.4, 2.9, 0])
_HIGH_EFFICIENCY_RATIO = np.array([1.39, 1.39, 1.53, 1.52, 1.49, 1.44, 1.37, 1.30, 1.22, 1.19, 0.94, 0.66, 0.66])
_KM3NET_PERCENT = np.array([0, 0, 7.7, 22.0, 26.5, 27.2, 28.0, 25.2, 19.3, 9.1, 4.6, 1.6, 0])
_MDOM_PERCENT = np.array([0, 11.8, 20.8, 24.9, 26.1, 26.4, 26.3, 23.9, 18.0, 8.5, 4.5, 1.4, 0])
_DEGG_PERCENT = np.array([0, 6.9, 24.8, 34.6, 37.0, 36.8, 35.8, 29.7, 21.6, 9.0, 3.9, 0.8, 0])
_GEN2_PERCENT = np.array([0, 16.9, 24.0, 26.5, 27.0, 27.0, 26.8, 24.4, 18.7, 9.3, 4.0, 0.7, 0])
_GLASS = np.array([0, 0, 0.37, 0.88, *[1.0] * 9])
"""What glass and gel let through: KM3NeT's efficiency, which includes them, over that of the mDOM's like, bare tube."""

_COSINES = [-1, -0.6, -0.4, -0.2, -0.1, 0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 1]
_KM3NET_ACCEPTANCE = [0, 0, 0, 0.002, 0.01, 0.04, 0.128, 0.245, 0.395, 0.6, 0.736, 0.83, 1]
_DOMED_ACCEPTANCE = [0, 0.035, 0.094, 0.172, 0.216, 0.265, 0.372, 0.494, 0.635, 0.802, 0.9, 0.95, 1]
_FLAT_ACCEPTANCE = [0, 0, 0, 0.001, 0.015, 0.053, 0.201, 0.4, 0.6, 0.8, 0.9, 0.95, 1]


@dataclass(frozen=True, kw_only=True)
class SensorKind:
    """One kind of module. A PMT's effective area is `area_cm2` × `efficiency` × `acceptance`."""

    area_cm2: float
    """Of one PMT, seen head-on."""
    directions: list[list[float]] = field(default_factory=lambda: [[0.0, 0.0, -1.0]])
    """The outward axis of each PMT, for geometries that do not give them."""
    wavelength_nm: list[float] = field(default_factory=lambda: [*map(float, _NM)])
    """Rising. The efficiency is linear between them, and 0 beyond."""
    efficiency: list[float] = field(default_factory=lambda: (_KM3NET_PERCENT / 100).tolist())
    """The chance that a photon on that area makes a photoelectron, with glass and gel."""
    cosine: list[float] = field(default_factory=lambda: [0.0, 1.0])
    """Rising, between the axis and the direction towards the light: 1 is head-on."""
    acceptance: list[float] = field(default_factory=lambda: [0.0, 1.0])
    """At those cosines, projection included. It is linear between them, and constant beyond."""

    def __post_init__(self) -> None:
        if not 0 < self.area_cm2 <= 1e4:
            raise NeptuneError(f"area_cm2 must lie between 0 and 10,000, got {self.area_cm2:g}.")
        if not 0 < len(self.directions) <= MAX_PMTS or not all(
            len(axis) == 3 and 0 < math.hypot(*axis) < math.inf for axis in self.directions
        ):
            raise NeptuneError(f"directions must list 1 to {MAX_PMTS} vectors [x, y, z] that are not zero.")
        _check_curve("wavelength_nm", self.wavelength_nm, (200, 1000), "efficiency", self.efficiency, 1)
        _check_curve("cosine", self.cosine, (-1, 1), "acceptance", self.acceptance, 2)
        if not self.spectrum().any():
            raise NeptuneError(f"efficiency is 0 from {SPECTRUM_NM[0]:g} to {SPECTRUM_NM[-1]:g} nm.")

    @property
    def axes(self) -> np.ndarray:
        """(PMTs, 3) `directions` as unit vectors."""
        return np.array(self.directions) / np.linalg.norm(self.directions, axis=1, keepdims=True)

    def efficiency_at(self, wavelength_nm: np.ndarray) -> np.ndarray:
        return np.interp(wavelength_nm, self.wavelength_nm, self.efficiency, 0, 0)

    def acceptance_at(self, cosine: np.ndarray) -> np.ndarray:
        return np.interp(cosine, self.cosine, self.acceptance)

    def spectrum(self) -> np.ndarray:
        """In proportion to the Cherenkov light that one PMT detects head-on, at `SPECTRUM_NM`."""
        return self.area_cm2 * self.efficiency_at(SPECTRUM_NM) / SPECTRUM_NM**2

    def light(self) -> float:
        """In proportion to what the whole module detects of Cherenkov light from all sides."""
        return float(len(self.directions) * self.spectrum().sum() * self.acceptance_at(ARRIVAL_COSINES).mean())


def _check_curve(
    x_name: str, x: list[float], limits: tuple[float, float], y_name: str, y: list[float], highest: float
) -> None:
    if len(x) != len(y) or len(x) < 2:
        raise NeptuneError(f"{x_name} and {y_name} must list as many numbers, at least 2; got {len(x)} and {len(y)}.")
    if not ((np.diff(x) > 0).all() and limits[0] <= x[0] and x[-1] <= limits[1]):
        raise NeptuneError(f"{x_name} must rise, and lie between {limits[0]:g} and {limits[1]:g}.")
    if not (all(0 <= value <= highest for value in y) and any(y)):
        raise NeptuneError(f"{y_name} must lie between 0 and {highest:g} (not in percent), and not be 0 throughout.")


def _kind(name: str, area_cm2: float, efficiency: np.ndarray, acceptance: list[float]) -> SensorKind:
    return SensorKind(
        area_cm2=area_cm2,
        directions=MODULE_LAYOUTS[name].directions.tolist(),
        efficiency=efficiency.tolist(),
        cosine=[*map(float, _COSINES)],
        acceptance=acceptance,
    )


_DOM = _kind("dom", 444.0, _DOM_AREA_CM2 / 444, _DOMED_ACCEPTANCE)


def _worth(doms: float, name: str, bare_percent: np.ndarray, acceptance: list[float]) -> SensorKind:
    """Only the bare tubes' curves are published, so the area is the one that gives the module its published light."""
    kind = _kind(name, 1.0, bare_percent * _GLASS / 100, acceptance)
    return replace(kind, area_cm2=doms * _DOM.light() / kind.light())


KINDS = {
    "dom": _DOM,
    "dom-hqe": _kind("dom-hqe", 444.0, _DOM_AREA_CM2 * _HIGH_EFFICIENCY_RATIO / 444, _DOMED_ACCEPTANCE),
    "mdom": _worth(2.2, "mdom", _MDOM_PERCENT, _FLAT_ACCEPTANCE),
    "degg": _worth(2.8, "degg", _DEGG_PERCENT, _DOMED_ACCEPTANCE),
    "gen2": _worth(3.0, "gen2", _GEN2_PERCENT, _FLAT_ACCEPTANCE),
    "km3net": _kind("km3net", 70.8, _KM3NET_PERCENT / 100, _KM3NET_ACCEPTANCE),
}


def colour_response(kind: SensorKind, medium: str) -> np.ndarray:
    """(`WAVELENGTHS`,) a PMT's head-on chance to detect each of the medium's photons that strike its module.

    Those are counted as `Medium.photons_per_m` counts them: after the standard module's efficiency, and in equally
    likely parts of its spectrum.
    """
    standard = KINDS[STANDARD_KIND[medium]]
    counted = np.concatenate([[0], np.cumsum(standard.spectrum())])
    detected = np.concatenate([[0], np.cumsum(kind.spectrum())])
    edges = np.interp(np.arange(1, WAVELENGTHS) / WAVELENGTHS * counted[-1], counted, detected)
    response = np.diff([0, *edges, detected[-1]]) * WAVELENGTHS / counted[-1]
    # In ice, the standard efficiency is that of the whole module. In water, it is that of a PMT's own area.
    return response if medium == "ice" else response * 1e-4 * standard.area_cm2 / (np.pi * MODULE_RADIUS_M[medium] ** 2)


def read_kind(path: Path) -> SensorKind:
    """A user's own kind, from a YAML file with the fields of `SensorKind`."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise NeptuneError(f"It is larger than {_MAX_FILE_BYTES >> 20} MiB.")
        values = yaml.safe_load(path.read_bytes())
        if not isinstance(values, dict) or "area_cm2" not in values:
            raise NeptuneError("It must hold at least the line 'area_cm2: NUMBER'.")
        return from_values(SensorKind, values, "module")
    except (OSError, yaml.YAMLError, NeptuneError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise NeptuneError(f"{path} describes no kind of module: {reason}. See 'Sensors' in docs/optics.md.") from None
