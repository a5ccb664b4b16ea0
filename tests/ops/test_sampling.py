"""Every exact back end against float32 brute force.

Without a GPU, `test_triton_kernels_in_the_interpreter` runs this file's Triton cases in a second process.
"""

import importlib.util
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numba
import numpy as np
import pytest
import torch

from neptune.errors import NeptuneError
from neptune.ops import sample_and_assign, sample_and_group

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
needs_cluster = pytest.mark.skipif(not importlib.util.find_spec("torch_cluster"), reason="no torch-cluster")

CLOUDS = {
    "smooth": lambda rng, shape: rng.normal(size=shape),
    # Equal distances on paper, which rounding splits.
    "lattice": lambda rng, shape: 0.1 * rng.integers(-6, 7, shape),
    "duplicates": lambda rng, shape: rng.integers(0, 2, shape),
    "identical": lambda rng, shape: np.ones(shape),
    "sorted": lambda rng, shape: np.sort(rng.normal(size=shape), axis=0),
    "outliers": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "overflowing": lambda rng, shape: rng.uniform(-3, 3, shape) * 10.0 ** rng.choice([0, 19, 38], (shape[0], 1)),
    "underflowing": lambda rng, shape: rng.normal(size=shape) * 1e-22,
}


def make_batch(cloud, sizes, axes=4, seed=0):
    rng = np.random.default_rng(seed)
    return CLOUDS[cloud](rng, (sum(sizes), axes)).astype(np.float32), np.cumsum([0, *sizes])


def brute_force(points, offsets, max_tokens, k, group_small=True):
    centers, neighbors, token_offsets, nearest = [], [], [0], np.empty(len(points), np.int64)
    for start, stop in pairwise(offsets):
        columns, size = points[start:stop].T.copy(), stop - start
        gaps = np.full(size, np.inf, np.float32)
        nearest[start:stop] = len(centers)
        for step in range(min(size, max_tokens)):
            row = step if size <= max_tokens else gaps.argmax()
            with np.errstate(over="ignore"):
                distances = sum(np.square(column - column[row]) for column in columns)
            close = np.flatnonzero(distances <= np.partition(distances, min(k, size) - 1)[min(k, size) - 1])
            close = close[np.argsort(distances[close], kind="stable")][:k]
            if size <= max_tokens and not group_small:
                close = [row]
            neighbors.append(start + np.array([*close, *[close[0]] * (k - len(close))]))
            distances[row] = -1
            nearest[start:stop][distances < gaps] = len(centers)
            gaps = np.minimum(gaps, distances)
            centers.append(start + row)
        token_offsets.append(len(centers))
    return np.array(centers, int), np.array(neighbors, int).reshape(-1, k), np.array(token_offsets), nearest


def assert_same(results, expected):
    for name, result, answer in zip(
        ["centers", "neighbors", "token_offsets", "nearest"], results, expected, strict=True
    ):
        result = result.cpu().numpy() if isinstance(result, torch.Tensor) else result
        np.testing.assert_array_equal(result, answer, err_msg=name, strict=True)


@pytest.fixture(params=["interpreted"] if INTERPRETED else ["numba", "numpy", *["cuda"] * torch.cuda.is_available()])
def check(request):
    """Compare one back end with brute force."""

    def run(points, offsets, max_tokens, k, group_small=True):
        tensor = torch.from_numpy(points).to("cuda" if request.param == "cuda" else "cpu")
        backend = {"interpreted": "triton", "numpy": "numpy"}.get(request.param, "auto")
        results = sample_and_assign(tensor, torch.from_numpy(offsets), max_tokens, k, backend, group_small=group_small)
        assert all(result.device == tensor.device for result in results)
        assert_same(results, brute_force(points, offsets, max_tokens, k, group_small))

    return run


def test_worked_example(check):
    points, offsets = np.array([[7], [7], [0], [1], [2], [3], [4], [5], [6]], np.float32), np.array([0, 2, 2, 9])
    centers, neighbors, token_offsets, nearest = brute_force(points, offsets, 3, 3)
    assert centers.tolist() == [0, 1, 2, 8, 5]
    assert neighbors.tolist() == [[0, 1, 0], [0, 1, 0], [2, 3, 4], [8, 7, 6], [5, 4, 6]]
    assert token_offsets.tolist() == [0, 2, 2, 5]
    assert nearest.tolist() == [0, 1, 2, 2, 4, 4, 4, 3, 3]
    check(points, offsets, 3, 3)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_small_and_sampled_events(check, cloud):
    check(*make_batch(cloud, [0, 1, 3, 8, 0, 9, 300, 0]), 8, 5)


@pytest.mark.parametrize("sizes", [[], [0], [0, 0], [1]])
def test_batches_with_nothing_to_search(check, sizes):
    check(*make_batch("smooth", sizes), 512, 32)


@pytest.mark.parametrize(("axes", "k"), [(1, 1), (3, 32), (7, 2)])
def test_other_dimensions(check, axes, k):
    check(*make_batch("lattice", [4, 150, 4100], axes), 4, k)


def test_squares_are_summed_from_the_first_axis_to_the_last(check):
    points, offsets = make_batch("lattice", [200, 9000])
    assert not np.array_equal(brute_force(points, offsets, 4, 24)[1], brute_force(points[:, ::-1], offsets, 4, 24)[1])
    check(points, offsets, 4, 24)


def test_small_events_can_skip_the_search(check):
    check(*make_batch("duplicates", [6, 0, 7, 1, 40]), 6, 4, group_small=False)


@pytest.mark.parametrize("cloud", ["lattice", "identical"])
def test_sizes_around_the_gpu_tiles(check, cloud):
    check(*make_batch(cloud, [1024, 1025, 8192, 8193]), 4, 2)


@pytest.mark.skipif(INTERPRETED, reason="too slow in the interpreter")
class TestFullSize:
    @pytest.mark.parametrize("cloud", CLOUDS)
    def test_default_settings(self, check, cloud):
        check(*make_batch(cloud, [0, 1, 31, 64, 65, 512, 513, 2500]), 512, 32)

    @pytest.mark.parametrize("cloud", ["lattice", "outliers"])
    def test_200_000_points(self, check, cloud):
        check(*make_batch(cloud, [200_000]), 512, 32)

    def test_the_most_neighbours(self, check):
        check(*make_batch("lattice", [10, 1000, 1024, 5000]), 16, 1024)

    @pytest.mark.parametrize("seed", range(48))
    def test_random_settings(self, check, seed):
        rng = np.random.default_rng(seed)
        sizes = np.exp(rng.uniform(0, 8.5, 6)).astype(int)
        batch = make_batch(list(CLOUDS)[seed % len(CLOUDS)], sizes, rng.integers(1, 7), seed)
        check(*batch, rng.integers(1, 150), int(np.exp(rng.uniform(0, 5.5))), group_small=seed % 5 > 0)


def run_python(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@needs_triton
def test_triton_kernels_in_the_interpreter():
    options = ["-q", "-p", "no:cacheprovider", "-k", "interpreted and not TestFullSize"]
    assert " passed" in run_python("-m", "pytest", __file__, *options, TRITON_INTERPRET="1")


@needs_triton
@pytest.mark.skipif(INTERPRETED, reason="the interpreter replaces the compiler")
@pytest.mark.parametrize("name", ["sample_on_chip", "sample_streaming", "group_centers"])
def test_triton_kernels_compile_for_h100_without_fusing_or_flushing(name, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from neptune.ops import sampling_triton as module

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants, warps = {
        "sample_on_chip": ({"TILE": 1024}, module.ON_CHIP_WARPS[1024]),
        "sample_streaming": ({"TILE": module.STREAM_TILE}, module.STREAM_WARPS),
        "group_centers": (module.search_shape(32), 1),
    }[name]
    kernel, constants = getattr(module, name), constants | {"AXES": 4}
    kinds = {"columns": "*fp32", "all_gaps": "*i32", "jobs": "*i32", "stride": "i32", "k": "i32", "group_small": "i32"}
    signature = {arg: "constexpr" if arg in constants else kinds.get(arg, "*i64") for arg in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    ptx = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps, **module.EXACT}).asm["ptx"]
    assert "mul.rn.f32" in ptx  # Explicit rounding also forbids the assembler to fuse.
    assert "fma." not in ptx
    assert ".ftz" not in ptx


@needs_cuda
def test_cuda_kernels_never_wait_for_the_device():
    points, offsets = make_batch("smooth", [5, 600, 9000])
    arguments = (torch.from_numpy(points).cuda(), offsets, 512, 32, "triton")
    sample_and_assign(*arguments)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = sample_and_assign(*arguments, check_device=False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(results, brute_force(points, offsets, 512, 32))


@needs_cluster
@pytest.mark.parametrize("group_small", [True, False])
@pytest.mark.parametrize("sizes", [[], [0, 0], [5], [700], [0, 1, 5, 64, 0, 65, 700, 333, 3, 0]])
def test_torch_cluster_agrees_where_nothing_ties(sizes, group_small):
    batch = make_batch("smooth", sizes)
    results = sample_and_assign(*batch, 64, 8, "torch-cluster", group_small=group_small)
    assert_same(results, brute_force(*batch, 64, 8, group_small))


@needs_cluster
@pytest.mark.parametrize("cloud", ["duplicates", "identical"])
def test_torch_cluster_takes_no_row_twice(cloud):
    batch = make_batch(cloud, [65, 10, 300])
    centers, _, _, nearest = sample_and_assign(*batch, 64, 8, "torch-cluster")
    assert len(set(centers)) == 64 + 10 + 64
    np.testing.assert_array_equal(nearest[centers], np.arange(len(centers)))


def test_numpy_input_never_imports_torch():
    script = (
        "import sys, numpy as np, neptune.ops\n"
        "results = neptune.ops.sample_and_group(np.ones((9, 4), np.float32), [0, 9], 4, 2)\n"
        "print([type(result).__name__ for result in results], 'torch' in sys.modules)"
    )
    assert run_python("-c", script).strip() == "['ndarray', 'ndarray', 'ndarray'] False"


def test_any_memory_layout_gives_the_same_answer():
    points, offsets = make_batch("smooth", [700, 20])
    expected = brute_force(points, offsets, 16, 4)
    read_only = np.frombuffer(points.tobytes(), np.float32).reshape(points.shape)
    strided = np.repeat(points, 2, axis=0)[::2]
    for variant in (points, read_only, strided, np.asfortranarray(points), torch.tensor(points, requires_grad=True)):
        assert_same(sample_and_assign(variant, offsets.astype(np.int32), 16, 4), expected)
    assert points.flags.writeable


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_change_nothing_even_from_background_threads_and_forks(monkeypatch):
    arguments = (*make_batch("lattice", [0, *range(0, 900, 9), 0]), 128, 8)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    expected = sample_and_assign(*arguments)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(sample_and_assign, *arguments) for _ in range(6)]
        torch.ones(300, 300) @ torch.ones(300, 300)
    for call in calls:
        assert_same(call.result(), expected)
    if sys.platform == "linux":
        with multiprocessing.get_context("fork").Pool(1) as workers:
            assert_same(workers.apply_async(sample_and_assign, arguments).get(60), expected)


POINTS = np.zeros((3, 4), np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": POINTS.tolist()}, "NumPy array or a torch tensor"),
        ({"points": POINTS[:, 0]}, r"shape \(N, D\)"),
        ({"points": POINTS[:, :0]}, r"shape \(N, D\)"),
        ({"points": POINTS.astype(np.float64)}, "float32, got float64"),
        ({"points": torch.zeros(3, 4, dtype=torch.bfloat16)}, "float32, got torch.bfloat16"),
        ({"points": np.float32([[0], [np.nan], [0]])}, "Row 1 .* not finite"),
        ({"points": torch.tensor([[0, 0], [0, 0], [0, -torch.inf]])}, "Row 2 .* not finite"),
        ({"offsets": [0.0, 3.0]}, "must be integers"),
        ({"offsets": [[0, 3]]}, "must be integers"),
        ({"offsets": np.zeros(0, int)}, "must be integers"),
        ({"offsets": [1, 3]}, "from 1 to 3"),
        ({"offsets": [0, 4]}, "from 0 to 4"),
        ({"offsets": np.uint64([0, 5, 3])}, "event 1 starts at 5 and ends at 3"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"max_tokens": 2.5}, "max_tokens must be"),
        ({"k": 0}, "k must be"),
        ({"k": 1025}, "k must be"),
        ({"backend": "cuda"}, "Choose from auto, numba"),
        pytest.param({"backend": "triton"}, "needs points on a CUDA device", marks=needs_triton),
    ],
)
def test_bad_arguments_get_one_clear_message(change, message):
    with pytest.raises(NeptuneError, match=message):
        sample_and_group(**{"points": POINTS, "offsets": [0, 3]} | change)


def test_a_missing_back_end_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_cluster", None)
    with pytest.raises(NeptuneError, match=r"pip install .*torch-cluster"):
        sample_and_group(POINTS, [0, 3], backend="torch-cluster")
