"""Training and inference beside felixyu7/neptune (July 2026), tokenizer included, in one run.

    python benchmarks/peer.py PEER_CHECKOUT                 # one CPU core; the peer needs `pip install torch-fps`
    python benchmarks/peer.py PEER_CHECKOUT --device cuda   # bf16, batches of 512

Both get the same points, depth, width and limit of 512 tokens, and no dropout. Our feed-forward width is chosen to
match the peer's number of parameters. Each side is credited with its fastest mode. Our
training step is the product's, with its direction loss and clipping; the peer's has a squared output as its loss.
"""

import argparse
import copy
import importlib.util
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sampling import LIGHT_M_PER_NS, event_cloud, pack

from neptune.events.detector import builtin_icecube
from neptune.memory import keep_freed_memory
from neptune.models.batch import Batch
from neptune.models.devices import autocast
from neptune.models.model import Model
from neptune.models.tasks import TASKS
from neptune.models.transformer import PointTransformer, TransformerConfig
from neptune.models.transformer.points import point_maker
from neptune.training.config import Stage
from neptune.training.finetuning import FinetuneOptions
from neptune.training.objectives import Supervised
from neptune.training.processes import Processes
from neptune.training.replay import Shapes
from neptune.training.schedule import Step
from neptune.training.update import Updater

# Depth, width, heads, and the peer's hidden width.
SIZES = {"6x192": (6, 192, 6, 512), "12x512": (12, 512, 8, 1360)}
WORKLOADS = {"dim": (8, 256), "bright": (16, 16_384)}
PEER_MODES = {
    "eager": {"compile_encoder": False},
    "compiled": {"compile_encoder": True, "compile_strict": True},
    "packed": {"compile_encoder": False, "attn_impl": "packed"},
    "packed+compiled": {"compile_encoder": True, "compile_strict": True, "attn_impl": "packed"},
}
OURS = TransformerConfig(max_tokens=512, neighbors=32)
POINTS = point_maker(OURS, builtin_icecube())
H100_FLOPS = 989e12


def import_peer(checkout):
    """It is also called neptune, so it is loaded under another name."""
    spec = importlib.util.spec_from_file_location("peer_neptune", checkout / "neptune/__init__.py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def our_model(depth, width, heads, parameters):
    def build(config):
        return Model(PointTransformer(config, builtin_icecube()), builtin_icecube(), "direction", TASKS["direction"])

    config = replace(OURS, depth=depth, width=width, heads=heads, feed_forward=width)
    extra = (parameters - count(build(config))) / (depth * (2 * width + 1))
    return build(replace(config, feed_forward=32 * round((width + extra) / 32)))


def make_batch(workload, events, seed, device):
    """The same events as each side takes them. Sizes are the quantiles of the log-uniform distribution."""
    rng = np.random.default_rng(seed)
    fewest, most = WORKLOADS[workload]
    sizes = fewest * (most / fewest) ** ((rng.permutation(events) + 0.5) / events)
    points, offsets = pack([event_cloud(rng, round(size)) for size in sizes])
    features = rng.random((len(points), POINTS.num_features), dtype=np.float32)
    arrays = {"coordinates": 1000 * points, "features": features, "charge": np.expm1(features[:, 0])}
    arrays["lift"] = POINTS.lift(arrays["charge"], offsets)
    theirs = (points / np.float32([1, 1, 1, LIGHT_M_PER_NS]), features, np.repeat(np.arange(events), np.diff(offsets)))
    labels = {
        "event_id": np.arange(events),
        "event_weight": np.ones(events),
        "truth_0": np.eye(3)[np.arange(events) % 3],
    }
    return Batch.of(arrays | {"offsets": offsets}, **labels).to(device), [
        torch.from_numpy(x).to(device) for x in theirs
    ]


def inference(model, forward, device):
    def step(batch):
        with torch.no_grad(), autocast(device, "auto", training=True):
            forward(batch)

    model.eval()
    return step


def our_step(model, batches, training, compiled):
    if not training:
        return inference(model, lambda batch: model(batch[0].arrays()), model.device)
    options = FinetuneOptions(
        data="unread", out=Path("unwritten"), task="direction", optimizer="adamw", device=model.device.type
    )
    objective = Supervised(model, options).to(model.device)
    updater, step = (
        Updater(objective, options, Processes(options)),
        Step(batches[0][0]["event_id"], Stage(), 1e-5, 0, 0, 0, 0),
    )
    if model.device.type == "cuda":
        updater.shapes = Shapes([batch for batch, _ in batches], OURS.max_tokens)
    if compiled:
        objective.compile_layers()
    return lambda batch: updater(step, batch[:1])


def peer_step(model, training, device):
    if not training:
        return inference(model, lambda batch: model(*batch[1]), device)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=True)

    def step(batch):
        with autocast(device, "auto", training=True):
            loss = (model(*batch[1]) - 1).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def events_per_second(step, batches, options):
    """Zero for a mode that does not fit on the GPU, as the peer's padded one may not."""
    clock = time.process_time if options.cpu_time else time.perf_counter

    def sweep():
        start = clock()
        for batch in batches:
            step(batch)
        if options.device == "cuda":
            torch.cuda.synchronize()
        return clock() - start

    try:
        times = [sweep(), sweep()]  # The first compiles and warms the caches.
        while sum(times[1:]) < options.seconds:
            times.append(sweep())
    except torch.OutOfMemoryError:
        return 0.0
    return options.events * len(batches) / min(times[1:])


def block_flops(config, batch, training):
    """The matrix products of the blocks alone."""
    tokens = np.minimum(np.diff(batch.offsets), config.max_tokens).astype(float)
    linear = tokens.sum() * (4 * config.width + 2 * config.feed_forward)
    return 2 * config.depth * config.width * (linear + 2 * np.square(tokens).sum()) * (3 if training else 1)


def compare(peer, size, options):
    depth, width, heads, hidden = SIZES[size]
    device, gpu = torch.device(options.device), options.device == "cuda"
    shape = {
        "num_patches": OURS.max_tokens,
        "token_dim": width,
        "num_layers": depth,
        "num_heads": heads,
        "hidden_dim": hidden,
    }
    peers = {
        mode: peer.NeptuneModel(POINTS.num_features, dropout=0.0, **shape, **PEER_MODES[mode]).to(device)
        for mode in options.peer_modes
    }
    parameters = count(next(iter(peers.values())))
    example = our_model(depth, width, heads, parameters)
    print(f"{size}: {count(example) / 1e6:.2f}M parameters against the peer's {parameters / 1e6:.2f}M", flush=True)

    events = options.events
    for workload in options.workloads:
        batches = [make_batch(workload, events, seed, device) for seed in range(3 if gpu else 1)]
        for training in (work == "train" for work in options.work):
            torch.compiler.reset()  # Past eight variants of a function, torch would quietly run it uncompiled.

            mine = {
                mode: events_per_second(
                    our_step(copy.deepcopy(example).to(device), batches, training, mode == "compiled"), batches, options
                )
                for mode in options.our_modes
            }
            theirs = {
                mode: events_per_second(peer_step(model, training, device), batches, options)
                for mode, model in peers.items()
                # The peer cannot pack under gradients on a CPU: it would repeat its padded mode.
                if gpu or not (training and "packed" in mode)
            }
            flops = block_flops(example.backbone.config, batches[0][0], training) * max(mine.values()) / events
            speed = f"{flops / options.peak_flops:.0%} of peak" if gpu else f"{flops / 1e9:.0f} GFLOP/s"
            ours_text, peer_text = (
                ", ".join(f"{mode} {rate:.4g}" if rate else f"{mode} out of memory" for mode, rate in side.items())
                for side in (mine, theirs)
            )
            ratio = max(mine.values()) / (max(theirs.values()) or np.nan)
            work = "train" if training else "infer"
            print(
                f"  {workload} {work}: {ratio:.2f}x. Events/s: ours {ours_text} ({speed}); peer {peer_text}", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    for name, choices in {
        "sizes": list(SIZES),
        "workloads": list(WORKLOADS),
        "work": ["train", "infer"],
        "peer_modes": list(PEER_MODES),
        "our_modes": ["eager", "compiled"],
    }.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--seconds", type=float, default=2.0, help="the least time to measure each mode for")
    parser.add_argument("--cpu_time", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--peak_flops", type=float, default=H100_FLOPS)
    parser.add_argument("--events", type=int, help="in a batch: 512 on a GPU, and 8 on a CPU")
    options = parser.parse_args()
    options.events = options.events or (512 if options.device == "cuda" else 8)
    if options.device == "cuda" and options.cpu_time:
        parser.error("--cpu_time would not count the GPU's work")
    if options.device == "cuda":  # There the compiled mode packs by itself, and uncompiled packing runs out of memory.
        options.peer_modes = [mode for mode in options.peer_modes if "packed" not in mode]
    torch.set_num_threads(1)
    keep_freed_memory()  # As our commands do. It helps the peer as much.
    warnings.filterwarnings("error", "torch_fps")  # It would fall back to a slow sampler, and flatter us.
    peer = import_peer(options.checkout)
    for size in options.sizes:
        compare(peer, size, options)


if __name__ == "__main__":
    main()
