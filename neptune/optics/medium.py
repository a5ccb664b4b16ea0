"""A transparent medium together with the module that looks into it, and ways to make both wrong on purpose."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from neptune.errors import NeptuneError
from neptune.optics.tilt import NO_TILT, Tilt, moved_tilt

SCATTERING_ANGLES = 4096
WAVELENGTHS = 64
Z_MIN, Z_MAX = -800.0, 700.0
"""The heights that tables cover by default: IceCube-Gen2's, with room for the tilt."""
ARRIVAL_COSINES = (np.arange(512) + 0.5) / 256 - 1
"""Where the angular acceptance is listed: the z component of the photon's direction of travel."""


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """Factors on a medium's properties, each from 0.1 to 10. They are 1 for the medium as it is."""

    scattering: float = 1.0
    """Factor on the scattering coefficient."""
    absorption: float = 1.0
    """Factor on the absorption coefficient."""
    efficiency: float = 1.0
    """Factor on the modules' efficiency."""
    hole_ice: float = 1.0
    """Factor on the acceptance for light from straight below, which bubbles in the drill hole shade. It fades with
    the angle, and the mean over directions is kept."""

    def __post_init__(self) -> None:
        for field in fields(Scaling):
            if not 0.1 <= (factor := getattr(self, field.name)) <= 10:
                raise NeptuneError(f"The {field.name} scale must lie between 0.1 and 10 (1 is nominal), got {factor}.")


NOMINAL = Scaling()


class Anisotropy(NamedTuple):
    """What depends on a photon's direction relative to the flow of the ice."""

    flow_azimuth: float
    """Radians."""
    stretch: np.ndarray
    """(3,) factors on the absorption length along the flow, across it and vertically."""
    birefringence: np.ndarray
    """(12,) parameters of the deflection pattern, P1 to P12 of PPC."""
    strength: np.ndarray
    """(L,) strength of birefringence in each layer."""


def birefringent_kicks(parameters: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """(N, 3) radians per unit of strength × metres: spread towards the flow axis, spread across, and mean drift.

    `cosine` is that of the photon's angle to the flow axis, from 0 to 1.
    """
    p, sine = parameters, np.sqrt(1 - cosine**2)
    towards = p[0] * np.exp(-p[1] * np.arctan(p[3] * sine) ** p[2])
    across = p[4] * np.exp(-p[5] * np.arctan(p[7] * sine) ** p[6])
    drift = p[8] * np.arctan(p[11] * sine * cosine) * np.exp(-p[9] * sine + p[10] * cosine)
    return np.stack([towards, across, drift], axis=1)


def birefringent_scattering(anisotropy: Anisotropy) -> np.ndarray:
    """(L,) effective scattering in 1/m that the kicks amount to, averaged over directions."""
    kicks = birefringent_kicks(anisotropy.birefringence, (np.arange(100) + 0.5) / 100)
    return anisotropy.strength * (kicks**2).sum(axis=1).mean() / 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Medium:
    """Optical properties at W equally likely wavelengths of detected light, in L layers listed from the bottom up."""

    name: str
    density: float
    """g/cm³."""
    module_radius: float
    """Metres."""
    photons_per_m: float
    """Cherenkov photons from a lone particle, times the module's efficiency at their wavelength."""
    acceptance: np.ndarray
    """Chance that one of those photons is detected when it strikes a module, at `ARRIVAL_COSINES`."""
    phase_index: np.ndarray
    """(W,)"""
    group_index: np.ndarray
    """(W,)"""
    scattering: np.ndarray
    """(W, L) effective scattering coefficient in 1/m, which is (1 - mean cosine) / mean free path."""
    absorption: np.ndarray
    """(W, L) absorption coefficient in 1/m."""
    scattering_cosines: np.ndarray
    """Equally likely cosines of the scattering angle."""
    z_bottom: float = 0.0
    """Lower edge of the first layer. The first and last layers reach on without limit."""
    layer_thickness: float = 1.0
    tilt: Tilt = NO_TILT
    anisotropy: Anisotropy | None = None

    def scaled(self, scaling: Scaling) -> "Medium":
        """This medium with the factors applied."""
        head_on = np.clip(ARRIVAL_COSINES, 0, 1) ** 4
        acceptance = self.acceptance * (1 + (scaling.hole_ice - 1) * head_on)
        return replace(
            self,
            scattering=self.scattering * scaling.scattering,
            absorption=self.absorption * scaling.absorption,
            photons_per_m=self.photons_per_m * scaling.efficiency,
            acceptance=acceptance * (self.acceptance.sum() / acceptance.sum()),
        )

    def seen_from(self, origin_z: float, clarity: float = 1.0) -> "Medium":
        """With heights that count from `origin_z`, and then with every length, of layers too, times `clarity`."""
        anisotropy = self.anisotropy and self.anisotropy._replace(strength=self.anisotropy.strength / clarity)
        return replace(
            self,
            scattering=self.scattering / clarity,
            absorption=self.absorption / clarity,
            z_bottom=(self.z_bottom - origin_z) * clarity,
            layer_thickness=self.layer_thickness * clarity,
            tilt=moved_tilt(self.tilt, origin_z, clarity),
            anisotropy=anisotropy,
        )

    def simplified(self) -> "Medium":
        """Flat and isotropic, as the tables need it. Birefringence becomes as much ordinary scattering."""
        extra = 0.0 if self.anisotropy is None else birefringent_scattering(self.anisotropy)
        return replace(self, scattering=self.scattering + extra, tilt=NO_TILT, anisotropy=None)

    def layer_at(self, z: np.ndarray) -> np.ndarray:
        """The layers at nominal heights `z`."""
        return np.clip((z - self.z_bottom) // self.layer_thickness, 0, self.scattering.shape[1] - 1).astype(int)

    def fingerprint(self) -> str:
        """A short hash of everything but the name. Single precision hides the last bits, which differ by machine."""
        digest = hashlib.sha256()
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name != "name" and value is not None:
                for part in value if isinstance(value, tuple) else [value]:
                    digest.update(np.asarray(part, np.float32).tobytes())
        return digest.hexdigest()[:16]


def equally_likely_wavelengths(wavelength: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
    """The midpoints, in probability, of `WAVELENGTHS` equal parts of a spectrum."""
    return np.interp((np.arange(WAVELENGTHS) + 0.5) / WAVELENGTHS * cumulative[-1], cumulative, wavelength)


def equally_likely_cosines(cumulative: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Cut a distribution of cosines into equal parts and give each one's mean, so that the mean cosine is kept."""
    cosine = np.cos(np.linspace(np.pi, 0, 20_001))
    fine = np.interp((np.arange(32 * SCATTERING_ANGLES) + 0.5) / (32 * SCATTERING_ANGLES), cumulative(cosine), cosine)
    return fine.reshape(SCATTERING_ANGLES, -1).mean(axis=1)


def henyey_greenstein(cosine: np.ndarray, g: float) -> np.ndarray:
    """Cumulative distribution of the Henyey-Greenstein function with mean cosine `g`."""
    root = np.sqrt(1 + g * g - 2 * g * cosine)
    return (1 - g) * (1 + cosine) / (root * (1 + g + root))
