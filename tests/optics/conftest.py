import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ICE_FILES = {
    "cfg.txt": "# settings\n5 # oversize\n1.0\n0.4\n0.9\n",
    "icemodel.dat": "1938.07 0.02 0.005 0\n1948.07 0.08 0.02 0\n1958.07 0.03 0.01 0\n",
    "icemodel.par": "0.9 0\n1.1 0\n7000 0\n6600 0\n",
    "wv.dat": "0 350\n0.5 410\n1 550\n",
    "as.dat": "0.7\n0.35\n0.3\n",
    "tilt.par": "1 -100\n2 100\n",
    "tilt.dat": "1900 -2 2\n2000 -4 4\n",
}


@pytest.fixture
def ice_folder(tmp_path):
    """A small made-up ice model in PPC's format."""
    folder = tmp_path / "toy_ice"
    folder.mkdir()
    for name, text in ICE_FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="session")
def validation():
    """The comparisons behind the figures in the docs, of which the tests run a quick part."""
    folder = Path(__file__).parents[2] / "benchmarks"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        names = ("photons", "tables", "sensors", "depths", "dust")
        scripts = {name: runpy.run_path(str(folder / f"validate_{name}.py")) for name in names}
    return SimpleNamespace(**{name: SimpleNamespace(**script) for name, script in scripts.items()})
