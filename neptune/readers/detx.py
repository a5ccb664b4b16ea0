"""KM3NeT's detector files: .detx, which is text, and .datx, which holds the same in binary."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.arrays import ARCA_SITE, ORCA_SITE
from neptune.events.detector import MAX_SENSORS, Site, check_sensor_limit

_SITES = {"33N": (587_600, 4_016_800, ARCA_SITE), "32N": (256_500, 4_743_000, ORCA_SITE)}
"""By UTM zone, with the easting and northing in metres."""
_SITE_RADIUS_M = 20_000
_DISABLED = 1
"""The bit of a PMT's status that switches it off."""
_COMMENT = b"####"
_BINARY_PMT = np.dtype([("id", "<i4"), ("values", "<f8", 7), ("status", "<i4")])


@dataclass(frozen=True)
class DetectorFile:
    det_id: int
    pmts: dict[str, np.ndarray]
    """(S,) dom_id, string, floor, channel, pmt_id, t0 and disabled, and (S, 3) position and direction."""
    site: Site | None
    zero_depth_m: float | None
    """How far z = 0 lies below the surface."""


def _assembled(det_id: int, utm: list[Any], modules: list[tuple[int, ...]], rows: np.ndarray) -> DetectorFile:
    """From each module's id, string, floor and count, and each PMT's id, position, direction, t0 and status."""
    dom_id, string, floor, count = np.array(modules, dtype=np.int64).reshape(-1, 4).T
    pmts = {"dom_id": dom_id, "string": string, "floor": floor, "channel": np.cumsum(count) - count}
    pmts = {name: np.repeat(values, count) for name, values in pmts.items()}
    pmts["channel"] = np.arange(len(rows)) - pmts["channel"]
    pmts |= {"pmt_id": rows[:, 0].astype(np.int64), "position": rows[:, 1:4], "direction": rows[:, 4:7]}
    pmts |= {"t0": rows[:, 7], "disabled": rows[:, 8].astype(np.int64) & _DISABLED != 0}
    if len(utm) < 4:
        return DetectorFile(det_id, pmts, None, None)
    east, north, height = map(float, utm[-3:])
    site_east, site_north, site = _SITES.get(utm[-4], (east, north, None))
    is_there = np.hypot(east - site_east, north - site_north) < _SITE_RADIUS_M
    return DetectorFile(det_id, pmts, site if is_there else None, -height if height < 0 else None)


def _cut_off(path: Path, count: int) -> NeptuneError:
    return NeptuneError(
        f"{path} is cut off or is not a .detx or .datx: it stops making sense after {count:,} PMTs. Copy it again."
    )


def _lines(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from (words for line in file if (words := line.split()) and not words[0].startswith("#"))


def read_text(path: Path) -> DetectorFile:
    if path.stat().st_size > 8 * MAX_SENSORS:
        check_sensor_limit(sum(len(words) in (8, 9) for words in _lines(path)), path)
    lines = _lines(path)
    modules: list[tuple[int, ...]] = []
    rows: list[list[float]] = []
    utm: list[str] = []
    try:
        det_id, second = next(lines)[:2]
        if second.lower().startswith("v"):
            _validity, utm, (second,) = next(lines), next(lines), next(lines)
        for _ in range(int(second)):  # Version 1 has no version, and counts its modules in the first line.
            dom_id, string, floor, *_, count = next(lines)
            modules.append((int(dom_id), int(string), int(floor), int(count)))
            for _ in range(int(count)):
                row = [*map(float, next(lines)), 0.0][:9]  # The status came with version 3.
                if len(row) < 9:
                    raise ValueError
                rows.append(row)
        return _assembled(int(det_id), utm, modules, np.array(rows).reshape(-1, 9))
    except (StopIteration, ValueError, OverflowError):
        raise _cut_off(path, len(rows)) from None


def is_binary(head: bytes) -> bool:
    """A .datx starts with a comment and its length, or with the detector's id and the version."""
    return re.match(rb"(?s)####..\0\0|....\x02\0\0\0[vV]\d", head) is not None


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def _text(file: BinaryIO) -> str:
    return file.read(min(_unpack(file, "I")[0], 1 << 20)).decode(errors="replace")


def read_binary(path: Path) -> DetectorFile:
    modules: list[tuple[int, ...]] = []
    parts, total = [np.zeros(0, _BINARY_PMT)], 0
    with path.open("rb") as file:
        try:
            while (start := file.read(4)) == _COMMENT:
                _text(file)
            (det_id,), version = struct.unpack("<i", start), _text(file)
            if version.upper() != "V5":
                raise NeptuneError(
                    f"{path} is not a .datx of version 5, the one that neptune reads. "
                    "Turn it into a .detx with Jpp's JConvertDetectorFormat, and give that."
                )
            _unpack(file, "2d")  # When the calibration holds.
            utm = [_text(file), _text(file), _text(file), *_unpack(file, "3d")]
            for _ in range(_unpack(file, "i")[0]):
                # Between the floor and the count lie the module's position, rotation, time offset and status.
                dom_id, string, floor, *_, count = _unpack(file, "3i8diI")
                check_sensor_limit(total + count, path)
                modules.append((dom_id, string, floor, count))
                parts.append(np.frombuffer(_unpack(file, f"{count * _BINARY_PMT.itemsize}s")[0], _BINARY_PMT))
                total += count
        except struct.error:
            raise _cut_off(path, total) from None
    pmts = np.concatenate(parts)
    return _assembled(det_id, utm, modules, np.column_stack([pmts["id"], pmts["values"], pmts["status"]]))
