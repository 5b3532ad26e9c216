"""Times the selective scan and the delta rule beside their peers, at real head sizes.

    python benchmarks/scan_and_delta.py [--tokens 4096] [--runs 5]

Times are of the calls alone (importing torch would swamp them), interleaved, median of the runs.
"""

import argparse
import inspect
import statistics
import time
from importlib.util import find_spec

import torch
from harness import MISSED, QUICK
from torch.nn.functional import normalize, softplus

from weightsmith.reference.kernels import delta, scan


def scan_inputs(tokens, device, heads=32, lanes=128, states=64):
    x, dt = torch.randn(1, tokens, heads, lanes), softplus(torch.randn(1, tokens, heads) - 2)
    b, c = torch.randn(2, 1, tokens, states)
    return [tensor.to(device) for tensor in (x, dt, -torch.linspace(1, 16, heads), b, c)]


def delta_inputs(tokens, device, heads=32, size=128, strength=1):
    q, k, v, g = torch.randn(4, 1, tokens, heads, size)
    q, k, g = normalize(q, dim=-1) / size**0.5, normalize(k, dim=-1), -strength * softplus(g - 2)
    return [tensor.to(device) for tensor in (q, k, v, g, torch.rand(1, tokens, heads))]


def transformers_delta(q, k, v, g, beta):
    """Its PyTorch path, two heads at a time: all 32 at once would take over 12 GiB at 4,096 tokens."""
    from transformers.models.kimi_linear.modeling_kimi_linear import chunk_kimi_delta_attention

    pytorch_path = inspect.unwrap(chunk_kimi_delta_attention)
    groups = zip(*(tensor.split(2, dim=2) for tensor in (q * q.shape[-1] ** 0.5, k, v, g, beta)), strict=True)
    return torch.cat([pytorch_path(*group)[0] for group in groups], dim=2)


def fla_delta(q, k, v, g, beta):
    from fla.ops.kda import chunk_kda

    return chunk_kda(q, k, v, g, beta, scale=1.0)[0]


def timed(form, inputs):
    start = time.perf_counter()
    output = form(*inputs)
    if output.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(title, ours, peers, inputs, runs):
    """Prints a row per (name, form, speed-up wanted) in `peers`."""
    forms = [ours, *(form for _, form, _ in peers)]
    # An untimed round compares the outputs, lets Triton compile, and touches the memory that later rounds reuse.
    output = ours(*inputs)
    errors = [float(torch.dist(output, found := form(*inputs)) / found.norm()) for form in forms[1:]]
    del output, found
    rounds = [[timed(form, inputs) for form in forms] for _ in range(runs)]
    our_time, *peer_times = map(statistics.median, zip(*rounds, strict=True))
    for (name, _, target), seconds, error in zip(peers, peer_times, errors, strict=True):
        holds = target is None or (seconds / our_time >= target and error < 1e-4)
        verdict = "no target" if target is None else f"target {target} x {'met' if holds else MISSED}"
        print(
            f"{title}: {our_time:.3f} s; {name}: {seconds:.3f} s; {seconds / our_time:.1f} x faster "
            f"({verdict}); outputs differ by {error:.0e}",
            flush=True,
        )


def rows(tokens):
    yield (
        "scan, CPU",
        scan.selective_scan,
        [("recurrence", scan.recurrent_scan, 3)],
        scan_inputs(tokens, "cpu"),
    )
    yield (
        "delta rule, CPU",
        delta.delta_rule,
        [("recurrence", delta.recurrent_delta, 3)],
        delta_inputs(tokens, "cpu"),
    )
    yield (
        "delta rule, CPU, 16 x the decay",
        delta.delta_rule,
        [("recurrence", delta.recurrent_delta, 3)],
        delta_inputs(tokens, "cpu", strength=16),
    )
    if not (torch.cuda.is_available() and find_spec("triton")):
        print("Triton rows skipped: they need a CUDA GPU and Triton.")
        return
    yield (
        "scan, Triton",
        scan.selective_scan,
        [("chunked", scan.chunked_scan, 3)],
        scan_inputs(tokens, "cuda"),
    )
    peers = [("chunked", delta.chunked_delta, 3)]
    if find_spec("fla"):
        peers.append(("fla-core", fla_delta, None))
    yield "delta rule, Triton", delta.delta_rule, peers, delta_inputs(tokens, "cuda")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--runs", type=int, default=2 if QUICK else 5)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{options.tokens} tokens, {torch.get_num_threads()} threads, median of {options.runs}")
    for row in rows(options.tokens):
        compare(*row, options.runs)
    peer, runs = [("transformers", transformers_delta, 1)], 1 if QUICK else min(options.runs, 3)
    compare("delta rule, CPU", delta.delta_rule, peer, delta_inputs(options.tokens, "cpu"), runs)


if __name__ == "__main__":
    main()
