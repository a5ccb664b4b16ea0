"""Training and inference beside felixyu7/neptune (July 2026), tokenizer included, in one run.

    python benchmarks/peer.py PEER_CHECKOUT                 # one CPU core; the peer needs `pip install torch-fps`
    python benchmarks/peer.py PEER_CHECKOUT --device cuda   # bf16, batches of 512

Both get the same points, depth, width and limit of 512 tokens, and no dropout. Our feed-forward width is chosen to
match the peer's number of parameters. Each side is credited with its fastest mode.
"""

import argparse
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
from neptune.models.model import Model, as_tensors, autocast
from neptune.models.points import TransformerConfig, charge_lift
from neptune.models.tasks import TASKS
from neptune.models.transformer import PointTransformer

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
    features = rng.random((len(points), OURS.num_features), dtype=np.float32)
    arrays = {"coordinates": 1000 * points, "features": features, "charge": np.expm1(features[:, 0])}
    arrays["lift"] = charge_lift(arrays["charge"], offsets, OURS)
    theirs = (points / np.float32([1, 1, 1, LIGHT_M_PER_NS]), features, np.repeat(np.arange(events), np.diff(offsets)))
    return as_tensors(arrays | {"offsets": offsets}, device), [torch.from_numpy(x).to(device) for x in theirs]


def seconds_per_batch(model, forward, batches, training, options):
    device = torch.device(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    model.train(training)
    clock = time.process_time if options.cpu_time else time.perf_counter

    def sweep():
        start = clock()
        for batch in batches:
            with torch.set_grad_enabled(training), autocast(device, "auto"):
                loss = forward(batch).float().square().mean()
            if training:
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (clock() - start) / len(batches)

    times = [sweep(), sweep()]  # The first compiles and warms the caches.
    while sum(times[1:]) < options.seconds:
        times.append(sweep())
    return min(times[1:])


def events_per_second(model, forward, batches, training, options):
    """Zero for a mode that does not fit on the GPU, as the peer's padded one may not."""
    try:
        return options.events / seconds_per_batch(model, forward, batches, training, options)
    except torch.OutOfMemoryError:
        return 0.0
    finally:
        model.zero_grad()


def block_flops(config, batch, training):
    """The matrix products of the blocks alone."""
    tokens = np.minimum(np.diff(batch["offsets"].numpy()), config.max_tokens).astype(float)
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
        mode: peer.NeptuneModel(OURS.num_features, dropout=0.0, **shape, **PEER_MODES[mode]).to(device)
        for mode in options.peer_modes
    }
    parameters = count(next(iter(peers.values())))
    ours = {mode: our_model(depth, width, heads, parameters).to(device) for mode in options.our_modes}
    if "compiled" in ours:
        ours["compiled"].backbone.compile_layers()
    example = next(iter(ours.values()))
    print(f"{size}: {count(example) / 1e6:.2f}M parameters against the peer's {parameters / 1e6:.2f}M", flush=True)

    events = options.events
    for workload in options.workloads:
        batches = [make_batch(workload, events, seed, device) for seed in range(3 if gpu else 1)]
        for training in (work == "train" for work in options.work):
            torch.compiler.reset()  # Past eight variants of a function, torch would quietly run it uncompiled.

            def rates(models, call, batches=batches, training=training):
                return {
                    mode: events_per_second(model, lambda b, m=model: call(m, b), batches, training, options)
                    for mode, model in models.items()
                    # The peer cannot pack under gradients on a CPU: it would repeat its padded mode.
                    if gpu or not (training and "packed" in mode)
                }

            mine = rates(ours, lambda model, batch: torch.cat(model(batch[0])[0], 1) - 1)
            theirs = rates(peers, lambda model, batch: model(*batch[1]) - 1)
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
