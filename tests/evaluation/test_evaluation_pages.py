"""The pages, in a real browser without a network."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from labelled import calibrated_predictions, labelled_events, with_columns

from neptune.evaluation.figures import resolution_figure
from neptune.evaluation.inspection.figures import distribution_figure, overlay_figure
from neptune.evaluation.metrics import evaluate
from neptune.evaluation.report import write_report
from neptune.events import Events, write_store
from neptune.fits.linefit import line_fit
from toy import toy_events

MARKUP = "_<img src=x onerror=\"window.ran=1\"> '$\\frac$' [red]"
SCRIPT = "</script><script>window.ran=1</script>\x1b[2J"
BRIGHT_PIXELS = """() => {
    const canvas = document.querySelector("canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const rows = { red: [], blue: [] };
    for (let i = 0; i < data.length; i += 4) {
        const [r, g, b, a] = data.subarray(i, i + 4);
        if (a > 200 && r > 150 && g < 80 && b < 60) rows.red.push(i / 4 / canvas.width);
        if (a > 200 && b > 170 && r < 90 && g < 130) rows.blue.push(i / 4 / canvas.width);
    }
    return rows;
}"""


@pytest.fixture(scope="module")
def visit():
    """Open a page. On leaving, check that it is whole, asked for nothing and ran none of the user's text."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        context = browser.new_context(offline=True)

        @contextmanager
        def opened(path):
            page, problems, requests = context.new_page(), [], []
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            yield page
            assert problems == []
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert page.evaluate("window.ran") is None
            assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
            page.set_viewport_size({"width": 420, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= 420
            page.close()

        yield opened
        browser.close()


def rising_event():
    """Light that climbs one string."""
    labels = {"dir_x": [0.0], "dir_y": [0.0], "dir_z": [1.0], SCRIPT: [MARKUP]}
    modules = np.arange(59, -1, -4)
    return Events.from_hits(
        toy_events(1).detector, [0, 15], modules, 200.0 * np.arange(15), event_id=[77], labels=labels
    )


def test_evaluation_page(visit, tmp_path):
    events = labelled_events(300, **{SCRIPT: np.arange(300.0)})
    table = calibrated_predictions(events).select(["event_id", "zenith", "azimuth", "angular_error_68", "score"])
    ours = evaluate(events, table, name=MARKUP, weights="weight")
    broken = with_columns(table, status=["ok", *[SCRIPT] * 299], **{SCRIPT: np.zeros(300)})
    with visit(write_report([ours, evaluate(events, broken, weights="weight")], tmp_path / "out")) as page:
        assert "weighted by 'weight'" in page.inner_text("header")
        assert MARKUP in page.locator("th").all_inner_texts()
        assert str(ours["direction"].metrics["median_deg"]) in page.inner_text("tr:has-text('Median angular error')")
        assert "total charge alone" in page.inner_text("table:has-text('PR-AUC')")
        assert page.locator("figure").count() == 4 + 3 + 3
        page.click("nav a:last-child")
        assert page.inner_text("h2:target").startswith("</script>")


def test_inspect_page_and_its_display(visit, tmp_path, cli, capsys):
    events = Events.concatenate([rising_event(), replace(toy_events(6), labels=pa.table({MARKUP: np.arange(6.0)}))])
    write_store(tmp_path / "store", [events], {})
    pq.write_table(line_fit(events), predictions := tmp_path / "<b>line.parquet")
    cli("inspect", tmp_path / "store", "--out", tmp_path / "out", "--predictions", predictions, "--show", "77,2")
    printed = capsys.readouterr().out
    assert MARKUP in printed and "\x1b" not in printed
    assert json.loads((tmp_path / "out/inspect.json").read_text())["hits"] == len(events.t)

    with visit(tmp_path / "out/inspect.html") as page:

        def picture():
            return page.evaluate("document.querySelector('canvas').toDataURL()")

        assert MARKUP in page.locator("td").all_inner_texts()
        assert page.locator(".legend span").all_inner_texts() == ["→ true", "→ <b>line (0.0° off)"]
        rows = page.evaluate(BRIGHT_PIXELS)
        assert np.mean(rows["red"]) > np.mean(rows["blue"]) + 150, "early light is red, and this light starts below"
        page.locator("input").fill("400")
        rows = page.evaluate(BRIGHT_PIXELS)
        assert rows["red"] and not rows["blue"]

        seen = {picture()}
        page.hover("canvas")
        page.mouse.down()
        box = page.locator("canvas").bounding_box()
        page.mouse.move(box["x"] + 100, box["y"] + 300)
        page.mouse.up()
        seen.add(picture())
        for key in ("ArrowLeft", "+"):
            page.keyboard.press(key)
            seen.add(picture())
        page.select_option("select", index=1)
        seen.add(picture())
        assert len(seen) == 5
        assert page.inner_text("option:checked").startswith("Event 2:")


def test_comparison_page(visit, tmp_path, cli):
    for seed, name in enumerate(["sim", MARKUP]):
        events = toy_events(40, seed)
        write_store(tmp_path / name, [replace(events, charge=events.charge * 100**seed)], {})
    cli("compare", tmp_path / "sim", tmp_path / MARKUP, "--out", tmp_path / "out")
    with visit(tmp_path / "out/compare.html") as page:
        assert "differ" in page.inner_text("aside")
        assert page.inner_text("tr:has-text('total_charge') td:last-child") == MARKUP
        assert page.locator("figure").count() == 1 + 19 + 2


def test_a_notebook_gets_the_rotatable_display(visit, tmp_path):
    figure = rising_event().plot()
    bundle = figure._repr_mimebundle_(include=None, exclude=None)
    assert bundle["image/png"].startswith(b"\x89PNG")
    assert not plt.fignum_exists(figure.number)
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{bundle['text/html']}", encoding="utf-8")
    with visit(tmp_path / "cell.html") as page:
        assert page.frames[1].evaluate(BRIGHT_PIXELS)["red"]


def test_plot_draws_the_chosen_event_and_its_prediction():
    events = toy_events(4)
    figure = events[2].plot(predictions=line_fit(events))
    ax = figure.axes[0]
    assert ax.get_title().startswith(f"Event 2: {events.num_hits[2]} hits")
    assert len(ax.collections[1].get_array()) == len(set(events[2].sensor))
    true, predicted = figure.scene["events"][0]["arrows"]
    assert predicted["name"].startswith("predicted (")
    along = true["head"] - true["tail"]
    np.testing.assert_allclose(along / np.linalg.norm(along), [events.label(f"dir_{axis}")[2] for axis in "xyz"])
    plt.close(figure)


def test_resolution_figure_draws_each_methods_medians():
    events = labelled_events(300)
    tables = [calibrated_predictions(events, scale=scale).select(["event_id", "zenith", "azimuth"]) for scale in (1, 3)]
    results = [evaluate(events, table, name=name) for table, name in zip(tables, "ab", strict=True)]
    for drawn, result in zip(resolution_figure(results).axes[0].containers, results, strict=True):
        assert drawn.get_label() == result.name
        assert list(drawn[0].get_ydata()) == [part.metrics["median_deg"].value for part in result["direction"].profile]


@pytest.mark.parametrize("count", [0, 2])
def test_samples_without_events_or_hits_can_be_inspected(count, tmp_path, cli, refusal, capsys):
    events = Events.from_hits(toy_events(1).detector, np.zeros(count + 1), [], [], labels={"energy": np.ones(count)})
    write_store(tmp_path / "store", [events], {})
    cli("inspect", tmp_path / "store", "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out/inspect.json").read_text())["events"] == count
    assert ("No hits in 2" in capsys.readouterr().out) == bool(count)
    assert "no event with the id '5'" in refusal("inspect", tmp_path / "store", "--out", tmp_path / "new", "--show", 5)
    assert "--out" in refusal("inspect", tmp_path / "store", "--show", 0)


@pytest.mark.parametrize("values", [np.linspace(-15_000, 20_000, 300_000), np.geomspace(1e-6, 1e11, 99)])
def test_the_fixed_margins_of_small_figures_hold_their_labels(values):
    overlay = overlay_figure([values, values / 2], [np.ones(len(values))] * 2, "ab", "time [ns]")
    for figure in (distribution_figure(values, "time [ns]"), overlay):
        drawn = figure.get_tightbbox()
        assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()


def test_printing_imports_no_library_that_it_does_not_use():
    code = (
        "import sys, neptune.evaluation.inspection, neptune.evaluation.report\n"
        "assert not {'matplotlib', 'sklearn', 'scipy.stats', 'datasets', 'torch'} & set(sys.modules)\n"
        "import neptune.evaluation.comparison.report\n"
        "assert not {'matplotlib', 'datasets', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
