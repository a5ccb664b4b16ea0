"""Cuts on labels and event summaries. A cut is parsed and interpreted, never run as code."""

import ast
import difflib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.events.events import Events
from neptune.events.ragged import reduce_events
from neptune.events.splits import SPLIT_KEY, SPLITS, split_index, split_of
from neptune.progress import note

MAX_CUT_LENGTH = 10_000


def count_distinct(events: Events, group_of_sensor: np.ndarray) -> np.ndarray:
    """(B,) how many groups each event has hits in, given (S,) each sensor's group, such as its module or string."""
    groups, group = np.unique(group_of_sensor, return_inverse=True)
    pairs = np.sort(events.event_index * len(groups) + group[events.sensor])
    is_new = np.diff(pairs, prepend=-1) > 0
    return np.bincount(pairs[is_new] // max(len(groups), 1), minlength=len(events))


SUMMARIES: dict[str, Callable[[Events], np.ndarray]] = {
    "event_id": lambda events: events.event_id,
    "num_hits": lambda events: events.num_hits,
    "total_charge": lambda events: events.total_charge,
    "num_modules": lambda events: count_distinct(events, events.detector.module_index),
    "num_strings": lambda events: count_distinct(events, events.detector.string),
    "duration": lambda events: reduce_events(np.maximum, events.t, events.offsets),
    "split": lambda events: split_of(events.label_table()),
}
"""What a cut can use besides the labels. A label of the same name goes first."""
_ALIASES = {"n_hits": "num_hits", "n_modules": "num_modules", "n_strings": "num_strings", "event_no": "source_event_id"}

_COMPARISONS = {
    ast.Eq: pc.equal,
    ast.NotEq: pc.not_equal,
    ast.Lt: pc.less,
    ast.LtE: pc.less_equal,
    ast.Gt: pc.greater,
    ast.GtE: pc.greater_equal,
}
_ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
}
_FUNCTIONS = {name: getattr(np, name) for name in ("abs", "sqrt", "log", "log10", "sin", "cos", "degrees", "radians")}
_SPELLINGS = {"&": "and", "&&": "and", "|": "or", "||": "or", "~": "not", "!": "not", "=": "==", "<>": "!="}
_SPELLINGS |= {word: word for word in ("and", "or", "not", "in")} | {"true": "True", "false": "False"}
_TOKEN = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[<>=!]=|<>|&&|\|\||[&|~!=]|\w+""")


class Expression:
    """A condition or a number for each event, from its labels. `option` names it in messages."""

    def __init__(self, text: str, option: str = "--select") -> None:
        self.text, self._option = text, option
        self._quoted: dict[str, str] = {}
        try:
            if len(text) > MAX_CUT_LENGTH:
                raise SyntaxError(f"it is longer than {MAX_CUT_LENGTH:,} characters")
            self._tree = ast.parse(" ".join(_TOKEN.sub(self._respelled, text).splitlines()).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            what = "neither a file nor a cut" if option == "--select" else "no formula"
            raise self._error(f"it is {what} ({getattr(error, 'msg', 'too deeply nested')})") from None
        called = {node.func for node in ast.walk(self._tree) if isinstance(node, ast.Call)}
        names = (node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name) and node not in called)
        self.names = {self._quoted.get(name, name) for name in names}
        # With every name null, this finds what is not allowed before any file is read.
        with self._evaluating():
            self._value(self._tree, dict.fromkeys(self.names, pa.scalar(None)))

    def _respelled(self, match: re.Match[str]) -> str:
        """Take the operators of pandas, SQL and C too, with the precedence that people mean by them."""
        token = match[0]
        if token.startswith("`"):
            self._quoted[name := f"__quoted_{len(self._quoted)}"] = token[1:-1]
            return name
        return f" {_SPELLINGS[token.lower()]} " if token.lower() in _SPELLINGS else token

    def _error(self, cause: str) -> NeptuneError:
        example = "a formula such as 'weight * energy**-2.5'"
        if self._option == "--select":
            example = "a file of event ids, or a cut such as 'energy > 1e3 and num_hits >= 8'"
        return NeptuneError(
            f"{self._option} {self.text[:200]!r}: {cause}. Give {example}, which may use {', '.join(_FUNCTIONS)} and "
            "is_null."
        )

    def check_names(self, labels: list[str]) -> None:
        known = [*labels, *SUMMARIES]
        for name in sorted(self.names - {*known, "pi"} - {alias for alias, ours in _ALIASES.items() if ours in known}):
            guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
            choices = ", ".join(known)
            raise NeptuneError(f"{self._option}: the events have no {name!r}.{guess} Choose from: {choices}.")

    def passes(self, labels: pa.Table, events: Events | None) -> np.ndarray:
        """(B,) bool, given `event_id` with the labels and, if the cut uses summaries of hits, the events.

        An event whose value is unknown, because a label is null, does not pass.
        """
        with self._evaluating():
            passes = self._condition(self._tree, self._columns(labels, events)).fill_null(False)
        return np.broadcast_to(np.asarray(passes), len(labels))

    def values(self, labels: pa.Table, events: Events | None = None) -> np.ndarray:
        """(B,) float64, NaN where unknown; see `passes`."""
        with self._evaluating():
            values = self._number(self._tree, self._columns(labels, events))
        return np.broadcast_to(values, len(labels)).astype(np.float64)

    def _columns(self, labels: pa.Table, events: Events | None) -> dict[str, Any]:
        columns = {}
        for name in self.names:
            ours = name if name in labels.column_names else _ALIASES.get(name, name)
            if ours in labels.column_names:
                columns[name] = labels[ours].combine_chunks()
            elif ours in SUMMARIES:
                if events is None:
                    raise self._error(f"{name} is no label, and the hits are not at hand here")
                columns[name] = pa.array(SUMMARIES[ours](events))
            else:
                columns[name] = pa.scalar(np.pi if name == "pi" else None)
        return columns

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except (pa.ArrowException, OverflowError, RecursionError):
            raise self._error("it compares or combines values of different kinds, or is too large") from None

    def _condition(self, node: ast.expr, columns: dict[str, Any]) -> pa.Array:
        value = _as_array(self._value(node, columns)).cast(pa.bool_())
        length = max((len(column) for column in columns.values() if isinstance(column, pa.Array)), default=1)
        return value if len(value) == length else pa.repeat(value[0], length)

    def _number(self, node: ast.expr, columns: dict[str, Any]) -> np.ndarray:
        value = _as_array(self._value(node, columns))
        # Whole numbers stay exact where they can: ids go beyond what a float64 holds.
        is_whole = pa.types.is_signed_integer(value.type) and not value.null_count
        return np.asarray(value if is_whole else value.cast(pa.float64(), safe=False))

    def _value(self, node: ast.expr, columns: dict[str, Any]) -> Any:
        match node:
            case ast.Constant(value=bool() | int() | float() | str() as constant):
                return pa.scalar(constant)
            case ast.Name(id=name):
                return columns[self._quoted.get(name, name)]
            case ast.BoolOp(op=op, values=terms):
                combine = pc.and_kleene if isinstance(op, ast.And) else pc.or_kleene
                return reduce(combine, (self._condition(term, columns) for term in terms))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return pc.invert(self._condition(operand, columns))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return _from_numpy(self._number(operand, columns) * (-1 if isinstance(sign, ast.USub) else 1))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                sides = (self._number(side, columns) for side in (left, right))
                return _from_numpy(_ARITHMETIC[type(op)](*sides, dtype=None if isinstance(op, ast.Mod) else float))
            case ast.Call(func=ast.Name(id="is_null"), args=[argument], keywords=[]):
                return pc.is_null(self._value(argument, columns))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
                return _from_numpy(_FUNCTIONS[name](self._number(argument, columns)))
            case ast.Compare(left=left, ops=ops, comparators=rights):
                links = zip([left, *rights], ops, rights, strict=False)
                return reduce(pc.and_kleene, (self._compared(*link, columns) for link in links))
        raise self._error(f"{ast.unparse(node)[:60]!r} is not allowed in a cut, and no file has this name")

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr, columns: dict[str, Any]) -> Any:
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple | ast.Set):
            matches = (self._compared(left, ast.Eq(), option, columns) for option in right.elts)
            found = reduce(pc.or_kleene, matches, pa.scalar(False))
            return found if isinstance(op, ast.In) else pc.invert(found)
        if type(op) not in _COMPARISONS:
            raise self._error("'in' needs a list, as in 'pid in [14, -14]', and missing labels need is_null(name)")
        sides = [self._value(side, columns) for side in (left, right)]
        if any(pa.types.is_null(side.type) for side in sides):
            return pa.scalar(None, pa.bool_())
        if sides[0].type != sides[1].type and not any(pa.types.is_string(side.type) for side in sides):
            sides = [pc.cast(side, pa.float64(), safe=False) for side in sides]
        return _COMPARISONS[type(op)](*sides)


def _as_array(value: pa.Array | pa.Scalar) -> pa.Array:
    return pa.repeat(value, 1) if isinstance(value, pa.Scalar) else value


def _from_numpy(values: np.ndarray) -> pa.Array | pa.Scalar:
    """NaN becomes null, and a single value a scalar, which combines with columns of any length."""
    array = pa.array(values, from_pandas=True)
    return array[0] if len(array) == 1 else array


def expression_names(text: str, option: str = "--weights") -> set[str]:
    """The labels that a formula uses."""
    return Expression(text, option).names - {"pi"}


def expression_values(text: str, labels: pa.Table, option: str = "--weights") -> np.ndarray:
    """(B,) float64 values of a formula of the labels, NaN where one is null."""
    expression = Expression(text, option)
    expression.check_names(labels.column_names)
    return expression.values(labels)


class Selection:
    """A cut, a list of events and a split, of which an event must pass all that are given."""

    def __init__(self, cut: str | None = None, ids: pa.Table | None = None, split: str | None = None) -> None:
        """`ids` has `event_id`, or `source_event_id` with or without `source_file`."""
        if split not in (None, *SPLITS):
            raise NeptuneError(f"There is no split {split!r}. Choose from: {', '.join(SPLITS)}.")
        self._cut = None if cut is None else Expression(cut)
        self._split = split
        self._id_names = [] if ids is None else ids.column_names
        self._ids = None if ids is None else np.unique(_id_keys(ids))
        self.reset()

    def reset(self) -> None:
        """Forget the events seen so far."""
        self._seen = self._kept = 0
        self._is_found = np.zeros(0 if self._ids is None else len(self._ids), dtype=bool)

    def __bool__(self) -> bool:
        return any(part is not None for part in (self._cut, self._ids, self._split))

    def labels_needed(self, labels: list[str]) -> list[str] | None:
        """The labels that decide, or None if the hits are needed too."""
        names = [
            name if name in labels else _ALIASES.get(name, name) for name in (self._cut.names if self._cut else ())
        ]
        needs_hits = any(name in SUMMARIES and name not in ("event_id", *labels) for name in names)
        return None if needs_hits else [*names, *self._id_names, SPLIT_KEY]

    def check_names(self, labels: list[str]) -> None:
        if self._cut is not None:
            self._cut.check_names(labels)

    def mask(self, labels: pa.Table, events: Events | None = None) -> np.ndarray:
        """(B,) bool, given `event_id` with the labels and, where `labels_needed` says so, the events."""
        keep = np.ones(len(labels), dtype=bool)
        if not len(labels):
            return keep
        if self._cut is not None:
            keep &= self._cut.passes(labels, events)
        if self._split is not None:
            keep &= split_index(labels) == SPLITS.index(self._split)
        if self._ids is not None:
            keep &= self._is_listed(labels, self._ids)
        self._seen, self._kept = self._seen + len(keep), self._kept + int(keep.sum())
        return keep

    def _is_listed(self, labels: pa.Table, ids: np.ndarray) -> np.ndarray:
        is_there = all(name in labels.column_names for name in self._id_names)
        keys = _id_keys(labels.select(self._id_names if is_there else ["event_id"]))
        if not len(ids) or keys.dtype.kind != ids.dtype.kind:
            return np.zeros(len(keys), dtype=bool)
        places = np.minimum(np.searchsorted(ids, keys), len(ids) - 1)
        self._is_found[places[is_listed := ids[places] == keys]] = True
        return is_listed

    def report(self) -> None:
        if self:
            absent = np.count_nonzero(~self._is_found)
            remark = f" {absent:,} of the listed ids are not among them." if absent else ""
            note(f"Selected {self._kept:,} of {self._seen:,} events.{remark}")


def _id_keys(table: pa.Table) -> np.ndarray:
    if table.num_columns == 1 and pa.types.is_integer(table[0].type):
        return table[0].to_numpy().astype(np.int64)
    return np.asarray(pc.binary_join_element_wise(*(c.cast(pa.string()) for c in table.columns), "/")).astype(str)
