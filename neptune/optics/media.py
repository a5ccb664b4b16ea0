"""The built-in ice and sea water, as smooth curves through published figures, and media by name or path."""

from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyval

from neptune.errors import NeptuneError
from neptune.events.frames import ICECUBE_DEPTH_M, unit_vector
from neptune.optics.ice import IceLayers, ice_medium, ice_phase_index
from neptune.optics.ice_folder import read_ice_folder
from neptune.optics.medium import (
    ARRIVAL_COSINES,
    NOMINAL,
    Medium,
    Scaling,
    equally_likely_cosines,
    equally_likely_wavelengths,
    henyey_greenstein,
)
from neptune.optics.sensor_kinds import KINDS, MODULE_RADIUS_M, SPECTRUM_NM
from neptune.optics.tilt import line_tilt

__all__ = ["BUILT_IN", "NOMINAL", "Medium", "Scaling", "load_medium"]

_DUST_PEAKS = [(1565, 25, 0.04), (1735, 22, 0.025), (1865, 20, 0.016), (2035, 36, 0.125), (2185, 22, 0.015)]
"""Depth, width and added effective scattering in 1/m. The highest is the dust layer."""


def _bell(x: np.ndarray, centre: float, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


def _step(x: np.ndarray, centre: float, width: float) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * (x - centre) / width)


def _detected_spectrum(phase_index: np.ndarray, efficiency: np.ndarray) -> tuple[np.ndarray, float]:
    """Equally likely wavelengths and photons per metre, from the Frank-Tamm formula on `SPECTRUM_NM`."""
    cumulative = np.cumsum(2e9 * np.pi / 137.036 * (1 - phase_index**-2) / SPECTRUM_NM**2 * efficiency)
    return equally_likely_wavelengths(SPECTRUM_NM + 0.5, cumulative), float(cumulative[-1])


def _ice() -> Medium:
    """Like IceCube's: bubbly on top, a dust layer near 2035 m, and the clearest ice below it."""
    depth = np.arange(2800.0, 1090.0, -10.0)
    dust = 0.013 + 0.008 * _step(-depth, -2100, 50) + 0.11 * _step(-depth, -1370, 40)
    dust += sum(height * _bell(depth, centre, width) for centre, width, height in _DUST_PEAKS)
    kelvin = [221.5, -4.5319e-4, 5.822e-6]
    layers = IceLayers(
        depth=depth,
        dust_scattering=dust + 0.003,  # Birefringence's share, here the same in all directions.
        grey_scattering=11.7 * np.clip(1 - depth / 1350, 0, None) * (1 - depth / 1400),
        dust_absorption=0.32 * dust,
        warming=polyval(depth, kelvin) - polyval(1730, kelvin),
    )
    efficiency = 0.135 * _bell(SPECTRUM_NM, 420, 92) * _step(SPECTRUM_NM, 341, 9)
    wavelength, photons_per_m = _detected_spectrum(ice_phase_index(SPECTRUM_NM), efficiency)

    # Layers sink to the south-west, more steeply at depth, and level off outside the array.
    z, south_west = np.arange(-800.0, 801.0, 50.0), np.array([-700.0, -600.0, 600.0, 700.0])
    slope = -0.05 * _step(ICECUBE_DEPTH_M - z, 2000, 200)
    u = ARRIVAL_COSINES
    return ice_medium(
        "ice",
        layers,
        wavelength=wavelength,
        photons_per_m=photons_per_m,
        acceptance=0.34 * (1 + 1.5 * u - 0.5 * u**3) + 0.3 * u * (u**2 - 1) ** 3,
        liu_share=0.35,
        mean_cosine=0.9,
        tilt=line_tilt(z, south_west, np.outer(np.clip(south_west, -600, 600), slope)),
    )


def _water() -> Medium:
    """Like the deep Mediterranean at ARCA, seen by KM3NeT's module with its 31 PMTs as one sensor."""
    dispersion = np.array([1.3201 + 1.4e-5 * 350, 16.2566, -4383.0, 1.1455e6])  # In 1/nm, at 350 atmospheres.
    module, radius = KINDS["km3net"], MODULE_RADIUS_M["water"]
    efficiency = module.efficiency_at(SPECTRUM_NM)
    travel = unit_vector(*np.broadcast_arrays(np.arccos(ARRIVAL_COSINES)[:, None], np.radians(np.arange(0, 360, 5))))
    summed = module.acceptance_at(-travel @ module.axes.T).sum(axis=-1).mean(axis=1)
    wavelength, photons_per_m = _detected_spectrum(polyval(1 / SPECTRUM_NM, dispersion), efficiency)

    def cumulative(cosine: np.ndarray) -> np.ndarray:
        molecules = (cosine + 1 + 0.853 * (cosine**3 + 1) / 3) / (2 + 0.853 * 2 / 3)
        return 0.17 * molecules + 0.83 * henyey_greenstein(cosine, 0.924)

    cosines = equally_likely_cosines(cumulative)
    blueness = 550 / wavelength
    scatters_per_m = 0.0017 * blueness**4.3 + 0.01005 * blueness**1.7 + 0.00234 * blueness**0.3
    anchor_nm, absorption_length = [310, 375, 440, 488, 510, 555, 650], [12, 30, 67, 55, 26, 15, 2.8]
    phase_index = polyval(1 / wavelength, dispersion)
    return Medium(
        name="water",
        density=1.04,
        module_radius=radius,
        photons_per_m=photons_per_m,
        acceptance=summed * 1e-4 * module.area_cm2 / (np.pi * radius**2),
        phase_index=phase_index,
        group_index=polyval(1 / wavelength, dispersion * [1, 2, 3, 4]),  # n - λ dn/dλ
        scattering=(scatters_per_m * (1 - cosines.mean()))[:, None],
        absorption=np.exp(-np.interp(wavelength, anchor_nm, np.log(absorption_length)))[:, None],
        scattering_cosines=cosines,
    )


BUILT_IN = {"ice": _ice, "water": _water}


def load_medium(source: str | Path, scaling: Scaling = NOMINAL) -> Medium:
    """The built-in "ice" or "water", or the ice in a PPC folder. A `Path` always means a folder."""
    if isinstance(source, str) and source in BUILT_IN:
        return BUILT_IN[source]().scaled(scaling)
    if not Path(source).is_dir():
        raise NeptuneError(
            f"{source} is neither a folder nor a built-in medium. Give a PPC ice folder, or {' or '.join(BUILT_IN)}."
        )
    return read_ice_folder(Path(source)).scaled(scaling)
