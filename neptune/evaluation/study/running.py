"""Planning a study, and doing whatever of it is not yet done."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from neptune.drawing.serializing import write_json
from neptune.errors import NeptuneError
from neptune.evaluation.metrics import evaluate
from neptune.evaluation.predictions import joined
from neptune.evaluation.study.config import Method, StudyOptions
from neptune.evaluation.study.methods import Predict, Recipe, Run, fixed_runs
from neptune.evaluation.study.report import write_report
from neptune.evaluation.study.results import Row, Scores, compare_with_oracle, rows_of, scores_of
from neptune.evaluation.study.samples import Samples
from neptune.evaluation.study.work import WORK_FOLDER, Work
from neptune.events import Events, EventStore
from neptune.outputs import check_folder, claim, input_paths, output_file
from neptune.progress import note
from neptune.readers.hit_table import as_table


@dataclass(frozen=True)
class _Case:
    """One method's runs, and the test samples of one strength of one shift."""

    shift: str
    strength: float | None
    method: str
    labels: int | None
    runs: list[Run]
    simulation: Work
    data: Work


def _plan(options: StudyOptions, functions: Mapping[str, Predict]) -> Iterator[_Case]:
    listed = {method.name for method in options.methods}
    methods = [*options.methods, *(Method(name=name) for name in functions if name not in listed)]
    if not methods:
        raise NeptuneError("The study has no methods. List some, as in methods: [{name: Supervised}].")
    samples = Samples(options)
    fixed = {method.name: fixed_runs(method, functions.get(method.name), options.simulation) for method in methods}
    recipes = {method.name: Recipe(method, samples) for method in methods if not fixed[method.name]}
    if not recipes and not any(samples.may_have_trained(run.provenance) for runs in fixed.values() for run in runs):
        samples.test_on_all()
    elif options.data is not None:
        note(f"Only the test split of {options.data} is scored, since a method is trained on the rest.")
    for scenario in options.shifts:
        simulation = samples.domain(f"The simulation of {scenario.name!r}", scenario.baseline, {})
        strengths: list[float | None] = [*sorted(scenario.strengths)] or [None]
        for strength in strengths:
            data = samples.domain(f"The shift {scenario.name!r}", *scenario.at(strength))
            for method in (method for method in methods if scenario.name in (method.only or [scenario.name])):
                tests = [samples.sample(side, "test", options.test_events, method.clean) for side in (simulation, data)]
                if fixed[method.name]:
                    yield _Case(scenario.name, strength, method.name, None, fixed[method.name], *tests)
                    continue
                for labels in sorted(set(options.labels)):
                    runs = [recipes[method.name].run(simulation, data, labels, seed) for seed in range(options.seeds)]
                    yield _Case(scenario.name, strength, method.name, labels, runs, *tests)


def _answers(method: str, predict: Predict, events: Events) -> pa.Table:
    answers = predict(events)
    return answers if isinstance(answers, pa.Table) else as_table(answers, f"What the method {method!r} returns")


def _scores(options: StudyOptions, method: str, run: Run, test: Work) -> Scores:
    def measured() -> Scores:
        predict, store = run.load(), EventStore.open(test.result())
        predictions = joined([_answers(method, predict, chunk) for chunk in store.chunks()])
        return scores_of(evaluate(store, predictions, name=method, weights=options.weights, flux=options.flux))

    def make(path: Path) -> None:
        scores = measured()
        with output_file(path) as staged:
            write_json(staged, {"tasks": scores})

    if run.identity is None:
        return measured()
    work = Work.named(options.out, "scores", [run.identity, test, options.weights, options.flux], make)
    return json.loads(work.result().read_text(encoding="utf-8"))["tasks"]


def run_study(options: StudyOptions, functions: Mapping[str, Predict] | None = None) -> list[Row]:
    """Train and score what is missing, and write the report to `options.out`.

    Args:
        functions: Your own methods by name, each from events to a table of predictions. They run anew every time.
    """
    with claim(options.out, input_paths(options)):
        check_folder(options.out, True, WORK_FOLDER)
        return _run(options, list(_plan(options, functions or {})))


def _run(options: StudyOptions, cases: list[_Case]) -> list[Row]:
    trainings = {work.path for case in cases for run in case.runs for work in run.trainings}
    note(f"Trainings: {len(trainings):,}, of which {sum(path.exists() for path in trainings):,} are finished.")
    if options.dry_run:
        return []
    # Test samples are cheap, and show a shift that cannot be applied before hours of training do.
    for case in cases:
        case.simulation.result()
        case.data.result()

    rows = []
    for case in cases:
        on_simulation, on_data = (
            [_scores(options, case.method, run, test) for run in case.runs] for test in (case.simulation, case.data)
        )
        models = [f"{WORK_FOLDER}/{run.trainings[-1].path.name}" for run in case.runs if run.trainings]
        names = {"shift": case.shift, "strength": case.strength, "method": case.method, "labels": case.labels}
        rows += rows_of(on_simulation, on_data, checkpoints=models, **names)
    if oracles := [method.name for method in options.methods if method.oracle]:
        compare_with_oracle(rows, oracles[0])
    write_report(options, rows)
    return rows
