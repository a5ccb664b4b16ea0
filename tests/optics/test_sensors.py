"""Kinds of module: their published sizes, the photon engine against a closed form, and how a geometry gets them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.events.arrays import builtin_detector
from neptune.optics.emitters import Emitters, Tracks
from neptune.optics.equipping import equip, module_kinds, parse_choice
from neptune.optics.media import load_medium
from neptune.optics.photons import PhotonEngine
from neptune.optics.sensor_kinds import KINDS
from neptune.optics.sensors import sensors_of

OWN = """
area_cm2: 300
directions: [[0, 0, -2], [-1, 0, 0], [0, 0, 1]]
wavelength_nm: [300, 380, 381]
efficiency: [0.3, 0.3, 0]
cosine: [-1, 1]
acceptance: [0.1, 1]
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "Trio.yaml").write_text(OWN)
    return str(tmp_path / "Trio.yaml")


def geometry(pmts, medium="ice", **details):
    """One string, whose modules have these numbers of rows."""
    module = np.repeat(np.arange(len(pmts)), pmts)
    pmt = np.concatenate([np.arange(count) for count in pmts])
    positions = np.outer(module, [0, 0, 20.0])
    return Detector.from_sensors("my.csv", positions, 0 * module + 7, module + 1, pmt, medium=medium, **details)


@pytest.mark.parametrize(("name", "area_cm2"), [("km3net", 113), ("dom", 37), ("dom-hqe", 37 * 1.37)])
def test_mean_effective_area_at_400_nm_is_the_published_one(name, area_cm2):
    kind = KINDS[name]
    mean = len(kind.directions) * kind.area_cm2 * kind.efficiency_at(400) * kind.acceptance_at(np.linspace(-1, 1, 999))
    assert mean.mean() == pytest.approx(area_cm2, rel=0.02)


@pytest.mark.parametrize(
    ("medium", "name"),
    [("water", "km3net"), ("water", "dom"), ("water", "dom-hqe"), ("water", None)]
    + [("ice", name) for name in ("mdom", "degg", "gen2", "km3net", None)],
)
def test_every_pmt_follows_the_closed_form_beside_a_track(medium, name, own):
    """In a medium that only absorbs, with Frank and Tamm's spectrum and no dispersion."""
    real, index, absorption, r, modules, copies = (
        load_medium(medium),
        {"ice": 1.32, "water": 1.35}[medium],
        0.05,
        12,
        60,
        900,
    )
    ones = np.ones((len(real.phase_index), 1))
    clear = replace(real, scattering=1e-9 * ones, absorption=absorption * ones, phase_index=index * ones[:, 0])
    cosine, sine, turns = 1 / index, np.sqrt(1 - index**-2), np.linspace(0, 2 * np.pi, modules, endpoint=False)
    ring = np.column_stack([r * np.cos(turns), r * np.sin(turns), np.full(modules, r * cosine / sine)])
    numbers = np.arange(modules)
    detector = equip(Detector.from_sensors("ring", ring, numbers, numbers, medium=medium), name or own)
    # Each module is turned with its place on the ring, so that all see the track alike.
    detector.directions[:] = Rotation.from_euler("z", turns[detector.module, None]).apply(detector.directions)
    kinds = parse_choice(own).kinds
    engine = PhotonEngine(clear, ring, 2.0, sensors=sensors_of(detector, clear.acceptance, kinds))
    track = Tracks(*(np.array([value] * copies) for value in ((0.0, 0, -0.8), (0.0, 0, 1), 0.0, 1.6, 1.0)))
    seen = np.bincount(
        detector.pmt[engine.propagate(Emitters(tracks=track), seed=0).module], minlength=len(detector) // modules
    )

    kind, nm = kinds[name or "trio"], np.arange(280.0, 680.0)
    per_m = (2e9 * np.pi / 137.036 * sine**2 / nm**2 * kind.efficiency_at(nm)).sum()
    flux = modules * copies * per_m / (2 * np.pi * r * sine) * np.exp(-absorption * r / sine)
    expected = flux * 1e-4 * kind.area_cm2 * kind.acceptance_at(-kind.axes @ [sine, 0, cosine])
    assert expected.sum() > 3000
    assert (np.abs(seen - expected) < 0.04 * expected + 4 * np.sqrt(expected + 1)).all()


def test_modules_are_expanded_and_kinds_mix():
    detector = equip(
        geometry([1, 1, 1, 1], kind=np.array(["mDOM", "", "degg", "dom"]), dead=np.array([0, 0, 1, 0], bool))
    )
    assert np.bincount(detector.module_index).tolist() == [24, 1, 2, 1]
    assert module_kinds(detector).tolist() == ["mdom", "", "degg", "dom"]
    assert detector.dead.tolist() == [False] * 25 + [True, True, False]
    np.testing.assert_allclose(detector.directions[:24], KINDS["mdom"].axes)
    np.testing.assert_allclose(detector.module_positions[:, 2], [0, 20, 40, 60], atol=1e-9)


def test_a_geometrys_own_rows_and_directions_are_kept():
    upgrade = builtin_detector("upgrade")
    rows = np.random.default_rng(0).permutation(len(upgrade))[:-50]  # Some PMTs are missing, too.
    fields = {name: getattr(upgrade, name)[rows] for name in ("positions", "string", "module", "pmt", "kind")}
    shuffled = replace(upgrade, directions=-upgrade.directions[rows], **fields)
    equipped = equip(shuffled)
    for name in (*fields, "directions"):
        np.testing.assert_array_equal(getattr(equipped, name), getattr(shuffled, name))


def test_unnamed_modules_are_recognised_by_their_pmts_unless_their_directions_differ():
    assert module_kinds(equip(geometry([31, 1], "water"))).tolist() == ["km3net", ""]
    assert module_kinds(equip(geometry([24, 2]))).tolist() == ["mdom", "degg"]
    with pytest.raises(NeptuneError, match="1 of no stated kind with 2 PMTs"):
        equip(geometry([2], directions=np.array([[1.0, 0, 0], [-1, 0, 0]])))


def test_unknown_modules_are_named_and_can_be_chosen(own):
    detector = geometry([1, 3, 3, 1], kind=np.array(["dom"] + ["wom"] * 3 + [""] * 3 + ["lom"]))
    with pytest.raises(NeptuneError, match=r"my\.csv.*'wom' with 3 PMTs.*'lom'.*module 2 of string 7.*--sensors"):
        equip(detector)
    chosen = equip(detector, f"{own}, LOM=gen2")
    assert module_kinds(chosen).tolist() == ["dom", "trio", "trio", "gen2"]
    assert chosen.directions[1:4].tolist() == [[0, 0, -1], [-1, 0, 0], [0, 0, 1]]
    with pytest.raises(NeptuneError, match="whose PMTs have no directions"):
        equip(detector, "mdom")
    with pytest.raises(NeptuneError, match="renames 'pom'"):
        equip(detector, "pom=dom")


def test_a_lone_kind_replaces_all_where_none_is_unknown():
    detector = equip(equip(geometry([24, 2, 1])), "km3net")
    assert np.bincount(detector.module_index).tolist() == [31] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "area_cm2"),
        ("area_cm2: [", "describes no kind"),
        ("area_cm2: -1", "between 0 and 10,000"),
        ("area_cm2: 9\nradius: 3", "radius"),
        ("area_cm2: 9\ndirections: [[0, 0, 0]]", "not zero"),
        ("area_cm2: 9\nwavelength_nm: [300, 500]\nefficiency: [25, 20]", "not in percent"),
        ("area_cm2: 9\nwavelength_nm: [0.3, 0.5]\nefficiency: [0.2, 0.2]", "between 200 and 1000"),
        ("area_cm2: 9\ncosine: [0, 0.5, 1]", "as many numbers"),
    ],
)
def test_a_wrong_file_of_a_kind_is_refused(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(NeptuneError, match=message) as error:
        parse_choice(str(tmp_path / "bad.yaml"))
    assert "bad.yaml" in str(error.value)
