"""Physical constants, and directions as vectors and as angles."""

import numpy as np

LIGHT_SPEED_M_PER_NS = 0.299792458
GROUP_SPEED_M_PER_NS = 0.22
"""The speed of Cherenkov light, which is the same in ice and in water to 2%."""
_PHASE_INDEX = {"ice": 1.32, "water": 1.35}
"""At 400 nm. It sets the Cherenkov angle."""
ICECUBE_DEPTH_M = 1948.07
"""How far IceCube's origin lies below the surface, where Prometheus puts z = 0."""
DIRECTION_LABELS = ("dir_x", "dir_y", "dir_z")


def unit_vector(polar: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    """(..., 3) vectors at the given angles from +z and, around it, from +x."""
    return np.stack([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)], axis=-1)


def travel_direction(zenith: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    """(..., 3) directions of travel of particles that came from the given angles."""
    return -unit_vector(zenith, azimuth)


def arrival_angles(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zenith in [0, pi] and azimuth in [0, 2 pi) that particles travelling along (..., 3) came from."""
    x, y, z = np.moveaxis(-direction, -1, 0)
    return np.arctan2(np.hypot(x, y), z), np.arctan2(y, x) % (2 * np.pi)


def angle_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Angles in radians between (..., 3) vectors of any length. Unlike arccos, it stays accurate near 0."""
    return np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), np.sum(a * b, axis=-1))


def cherenkov_delay(medium: str) -> float:
    """How far a particle travels while its direct light gets one metre away from its track, in ice or water."""
    cosine = 1 / _PHASE_INDEX[medium]
    return (LIGHT_SPEED_M_PER_NS / GROUP_SPEED_M_PER_NS - cosine) / (1 - cosine**2) ** 0.5
