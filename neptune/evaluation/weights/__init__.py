"""How much each event counts: from a label, an expression, or a simulation's weights and a flux."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.evaluation.truth import Truth
from neptune.evaluation.weights.fluxes import Flux, parse_flux
from neptune.evaluation.weights.generators import ICECUBE, KM3NET, OURS, generated, generator_label
from neptune.events.columns import ANGLE_LABELS, directions
from neptune.events.frames import DIRECTION_LABELS
from neptune.events.selection import expression_names, expression_values
from neptune.readers.tables import listed

DEFAULT_FLUX = "E^-2.5"
"""For weights that hold no flux, which mean nothing without one."""


@dataclass(frozen=True)
class Weights:
    values: np.ndarray
    """(B,) scaled to a largest weight of 1."""
    label: str | None = None
    """The label or expression that they come from."""
    flux: str | None = None
    rate_hz: float | None = None
    """Of all the events together, if the weights tell it."""
    runs: int = 1


def event_weights(truth: Truth, weights: str | None = None, flux: str | float | Flux | None = None) -> Weights:
    """With neither argument, each event counts once. docs/evaluation.md has the rules.

    Args:
        weights: A label or an expression of labels. With a flux, by default the simulation's own weights.
        flux: A name, a power law, or a function of energy in GeV, cos zenith and PDG code.
    """
    if weights is None and flux is None:
        return Weights(np.ones(len(truth)))
    own = generator_label(truth)
    if (label := weights or own) is None:
        raise NeptuneError(
            f"{truth.name} has no simulation's weights for --flux: neither neptune's, nor {ICECUBE}, nor {KM3NET}. "
            "Name a label that holds weights without a flux as --weights, or drop --flux."
        )
    if flux is not None and label == OURS and own in (ICECUBE, KM3NET):
        raise NeptuneError(f"The label 'weight' of {truth.name} already holds a flux. Drop --weights, or --flux.")

    needs_flux, is_rate, runs = np.full(len(truth), flux is not None), False, 1
    if label == own:
        simulated = generated(truth, label)
        values, needs_flux, is_rate, runs = (
            simulated.values,
            simulated.needs_flux,
            simulated.is_absolute,
            simulated.runs,
        )
    else:
        values = truth.label(label) if label in truth.label_names else _expression(truth, label, own)
    name = None
    if needs_flux.any():
        flux = DEFAULT_FLUX if flux is None else flux
        name = getattr(flux, "__name__", str(flux))
        name = f"E^-{name}" if name.replace(".", "", 1).isdigit() else name
        values = values.copy()
        values[needs_flux] *= _flux_of(truth, flux if callable(flux) else parse_flux(name), needs_flux)
    elif flux is not None:
        raise NeptuneError(f"{truth.name} holds no neutrinos, and its weights are rates. Give --weights weight alone.")
    _check(truth, values, repr(label) + f" times the flux {name}" * bool(name))
    return Weights(values / values.max(), label, name, float(values.sum()) if is_rate else None, runs)


def has_weights(truth: Truth, weights: str | None) -> bool:
    """Whether the sample has the label, or those of the expression. None asks for a simulation's own weights."""
    if weights is None:
        return generator_label(truth) is not None
    return all(map(truth.knows, _labels_in(truth, weights)))


def _labels_in(truth: Truth, text: str) -> set[str]:
    return {text} if text in truth.label_names else expression_names(text)


def advice(truth: Truth) -> str | None:
    """How to weight a sample that has weights."""
    own = generator_label(truth)
    if own is None:
        return "pass --weights weight" if truth.knows(OURS) else None
    if own == OURS and not truth.knows("interaction_type"):
        return "pass --weights weight"
    return "pass a flux, such as --flux 2.5 for E^-2.5 or --flux atmospheric"


def _expression(truth: Truth, text: str, own: str | None) -> np.ndarray:
    names = _labels_in(truth, text)
    if unknown := names - set(truth.label_names):
        found = listed(truth.label_names)
        raise NeptuneError(f"{truth.name} has no label {min(unknown)!r} (found: {found}). Give another as --weights.")
    table = truth.table(names)
    if own in names:
        table = table.drop_columns(own).append_column(own, pa.array(generated(truth, own).values))
    return expression_values(text, table, "--weights")


def _flux_of(truth: Truth, flux: Flux, rows: np.ndarray) -> np.ndarray:
    energy = truth.required_label("energy", "the neutrino's energy with --columns")
    cos_zenith = -directions(truth.table([*DIRECTION_LABELS, *ANGLE_LABELS]))[:, 2]
    with np.errstate(all="ignore"):
        return flux(energy[rows], cos_zenith[rows], truth.label("pid")[rows])


def _check(truth: Truth, values: np.ndarray, subject: str) -> None:
    if bad := np.count_nonzero(~(np.isfinite(values) & (values >= 0))):
        raise NeptuneError(
            f"{truth.name}: the weight {subject} is missing, infinite or negative for {bad:,} events. A flux needs "
            "their energy, and the atmospheric one also their direction and pid. Leave them out with --select."
        )
    if not values.any():
        raise NeptuneError(f"{truth.name}: the weight {subject} is zero for every event. Choose another.")
