"""Draw every method's error on the "data" of every shift, from a study's study.json."""

import argparse
import json
from pathlib import Path

from neptune.drawing.style import color
from neptune.evaluation.plotting import new_axes

MARKERS = "osD^vP*Xd"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    rows = json.loads(given.study.read_text())["rows"]
    shifts, methods = (list(dict.fromkeys(row[key] for row in rows)) for key in ("shift", "method"))
    ax = new_axes('Median angular error on "data" [°]', "", (8.5, 1.2 + 0.43 * len(shifts)))
    for index, method in enumerate(methods):
        own = [row for row in rows if row["method"] == method]
        errors = [row["data"]["metrics"]["median_deg"]["value"] for row in own]
        places = [shifts.index(row["shift"]) + 0.56 * ((index + 0.5) / len(methods) - 0.5) for row in own]
        ax.semilogx(errors, places, MARKERS[index], color=color(index), markersize=7, label=method)
    ax.set_yticks(range(len(shifts)), shifts)
    ax.set_xticks([2, 3, 5, 10, 20, 40], [2, 3, 5, 10, 20, 40])
    ax.minorticks_off()
    ax.set_ylim(len(shifts) - 0.5, -0.5)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.figure.savefig(given.out, dpi=100)


if __name__ == "__main__":
    main()
