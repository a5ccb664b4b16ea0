"""The picture of a likelihood scan."""

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from neptune.drawing.style import color, literal
from neptune.events.frames import arrival_angles
from neptune.fits.scan import SkyScan

_LEVELS = {-2 * np.log(1 - share): f"{share:.0%}" for share in (0.68, 0.9, 0.99)}
"""By Wilks's theorem, for two parameters."""


def sky_figure(scan: SkyScan, title: str, truth: np.ndarray | None = None) -> Figure:
    """The whole sky, and the contours about the best fit. `truth` is a direction of travel."""
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    figure.suptitle(literal(title, 100))
    grid = figure.add_gridspec(1, 2, width_ratios=(1.5, 1))
    sky, patch = figure.add_subplot(grid[0], projection="mollweide"), figure.add_subplot(grid[1], aspect="equal")
    label = "2 ln(L$_{best}$ / L)"

    mesh = sky.pcolormesh(
        scan.azimuth - np.pi,
        np.pi / 2 - scan.zenith,
        scan.sky,
        shading="gouraud",
        cmap="Blues_r",
        norm=PowerNorm(0.5, 0),
    )
    figure.colorbar(mesh, ax=sky, shrink=0.6, label=label)
    sky.set_xticks(np.radians([-90, 0, 90]), ["90°", "azimuth 180°", "270°"])
    sky.set_yticks(np.radians([60, 30, 0, -30, -60]), ["30°", "60°", "zenith 90°", "120°", "150°"])
    sky.grid(color="0.5", linewidth=0.4)

    degrees = np.degrees(scan.offsets)
    mesh = patch.pcolormesh(degrees, degrees, scan.patch, shading="gouraud", cmap="Blues_r", norm=PowerNorm(0.5, 0))
    figure.colorbar(mesh, ax=patch, label=label)
    contours = patch.contour(degrees, degrees, scan.patch, list(_LEVELS), colors="black", linewidths=1)
    patch.clabel(contours, fmt=_LEVELS, fontsize=9)
    for direction, name, marker, shade in ((scan.best, "Best fit", "P", "white"), (truth, "Truth", "*", color(1))):
        if direction is not None:
            zenith, azimuth = arrival_angles(direction)
            look = {"markersize": 11, "color": shade, "markeredgecolor": "black", "markeredgewidth": 0.6}
            sky.plot(azimuth - np.pi, np.pi / 2 - zenith, marker, **look)  # type: ignore[arg-type]
            name += f": zenith {np.degrees(zenith):.1f}°, azimuth {np.degrees(azimuth):.1f}°"
            patch.plot(*np.degrees(scan.on_patch(direction))[::-1], marker, label=name, **look)  # type: ignore[arg-type]
    patch.set(xlim=degrees[[0, -1]], ylim=degrees[[-1, 0]])
    patch.set(xlabel="Towards larger azimuth [°]", ylabel="Towards larger zenith [°]")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
