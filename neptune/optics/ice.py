"""The South Pole ice's dependence on wavelength, after the SPICE models (arXiv:1301.5361)."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval

from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.optics.emitters import ICE_DENSITY
from neptune.optics.medium import Anisotropy, Medium, equally_likely_cosines, henyey_greenstein
from neptune.optics.sensor_kinds import MODULE_RADIUS_M
from neptune.optics.tilt import Tilt


@dataclass(frozen=True, kw_only=True, eq=False)
class IceLayers:
    """L evenly spaced layers, from the bottom up. Coefficients are in 1/m at 400 nm."""

    depth: np.ndarray
    dust_scattering: np.ndarray
    grey_scattering: np.ndarray
    """The part that is the same at all wavelengths, as from air bubbles."""
    dust_absorption: np.ndarray
    warming: np.ndarray
    """Kelvin above the temperature at 1730 m."""
    scattering_exponent: float = 0.899
    absorption_exponent: float = 1.084
    infrared_scale: float = 6954.0
    infrared_wavelength: float = 6618.0

    def scattering(self, wavelength: np.ndarray) -> np.ndarray:
        """(W, L) effective scattering at wavelengths in nm."""
        return np.outer((wavelength / 400) ** -self.scattering_exponent, self.dust_scattering) + self.grey_scattering

    def absorption(self, wavelength: np.ndarray) -> np.ndarray:
        """(W, L) absorption by dust and by the ice itself, at wavelengths in nm."""
        dust = np.outer((wavelength / 400) ** -self.absorption_exponent, self.dust_absorption)
        infrared = self.infrared_scale * np.exp(-self.infrared_wavelength / wavelength)
        return dust + np.outer(infrared, 1 + 0.01 * self.warming)


def ice_phase_index(wavelength: np.ndarray) -> np.ndarray:
    return polyval(wavelength / 1000, [1.55749, -1.57988, 3.99993, -4.68271, 2.09354])


def ice_medium(
    name: str,
    layers: IceLayers,
    *,
    wavelength: np.ndarray,
    photons_per_m: float,
    acceptance: np.ndarray,
    liu_share: float,
    mean_cosine: float,
    tilt: Tilt,
    anisotropy: Anisotropy | None = None,
) -> Medium:
    """Ice seen by IceCube's modules. Scattering mixes the simplified Liu and Henyey-Greenstein functions."""

    def cumulative(cosine: np.ndarray) -> np.ndarray:
        liu = ((1 + cosine) / 2) ** ((1 + mean_cosine) / (1 - mean_cosine))
        return liu_share * liu + (1 - liu_share) * henyey_greenstein(cosine, mean_cosine)

    phase_index = ice_phase_index(wavelength)
    thickness = float(-np.diff(layers.depth).mean()) if len(layers.depth) > 1 else 1.0
    return Medium(
        name=name,
        density=ICE_DENSITY,
        module_radius=MODULE_RADIUS_M["ice"],
        photons_per_m=photons_per_m,
        acceptance=acceptance,
        phase_index=phase_index,
        group_index=phase_index * polyval(wavelength / 1000, [1.227106, -0.954648, 1.42568, -0.711832]),
        scattering=layers.scattering(wavelength),
        absorption=layers.absorption(wavelength),
        scattering_cosines=equally_likely_cosines(cumulative),
        z_bottom=float(ICECUBE_DEPTH_M - layers.depth[0] - thickness / 2),
        layer_thickness=thickness,
        tilt=tilt,
        anisotropy=anisotropy,
    )
