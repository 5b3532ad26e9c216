"""Shrinks every architecture in transformers, and verifies it.

    python benchmarks/architectures.py [MODEL_TYPE ...] [--json FILE]

verified   a copy passes against its source and against an ordinary load's outputs, and a planted fault is named
refused    weightsmith says that it cannot run the model, or cannot judge it on this input, and why
wrong      anything else: a traceback, a false alarm, a false pass, no verdict, the wrong suspect, a limit exceeded

Exits 1 if any is wrong, or if under 90% of those that shrink verify.
"""

import argparse
import gc
import json
import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["HF_HUB_OFFLINE"] = "1"  # Some default configs would fetch a backbone.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import torch
import transformers
from shrinking import DoesNotShrink, class_of, shrink
from sweeping import Undecided, Wrong, examine

from weightsmith.support.errors import InputError

SECONDS, BYTES = 90, 8 << 30
"""The limits for each architecture."""
BATCH = 100
VERIFIED, REFUSED, WRONG, UNSHRUNK, NO_CLASS = "verified", "refused", "wrong", "does not shrink", "no model class"


@dataclass
class Outcome:
    kind: str
    reason: str = ""
    """For one that verifies: the towers that its inputs do not reach."""
    seconds: float = 0


def attempt(model_type, folder, report):
    """Reports what stands if the process ends there, and at last the outcome."""
    report(Outcome(UNSHRUNK, "it exceeds the limit on time or memory"))
    if (kind := class_of(model_type)) is None:
        return report(Outcome(NO_CLASS))
    try:
        model = shrink(kind, folder / "source")
    except DoesNotShrink as error:
        return report(Outcome(UNSHRUNK, str(error)))
    report(Outcome(WRONG, "it exceeds the limit on time or memory"))
    try:
        return report(Outcome(VERIFIED, examine(model, folder / "source", folder)))
    except InputError as error:
        reason = " ".join(str(error).replace(f"{folder}/", "").split())
        return report(Outcome(REFUSED if kind.__name__ in reason else WRONG, reason))
    except Undecided as error:
        return report(Outcome(REFUSED, f"inconclusive against an ordinary load: {error}"))
    except Exception as error:
        return report(Outcome(WRONG, str(error) if isinstance(error, Wrong) else repr(error)))


def work(types, scratch, pipe):
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    for model_type in types:
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + SECONDS, resource.RLIM_INFINITY))
        with TemporaryDirectory(dir=scratch) as folder:
            attempt(model_type, Path(folder), pipe.send)
        pipe.send(None)


def guarded(types):
    """Each type with its outcome. A worker takes several in turn, and is replaced if one ends it."""
    left, context = list(types), multiprocessing.get_context("fork")
    while left:
        ours, theirs = context.Pipe(duplex=False)
        with TemporaryDirectory() as scratch, ours:
            worker = context.Process(target=work, args=(left[:BATCH], scratch, theirs), daemon=True)
            worker.start()
            theirs.close()
            for _ in left[:BATCH]:
                outcome, finished = heard(ours)
                yield left.pop(0), outcome
                if not finished:
                    break
            worker.kill()
            worker.join()


def heard(pipe):
    start, outcome, finished = time.monotonic(), Outcome(WRONG, "the worker ended"), False
    with suppress(EOFError):
        while not finished and pipe.poll(4 * SECONDS):
            message = pipe.recv()
            outcome, finished = message or outcome, message is None
    return replace(outcome, seconds=round(time.monotonic() - start, 1)), finished


def warm_up():
    """Every worker inherits what a first verification imports."""
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder:
        attempt("gpt2", Path(folder), lambda outcome: None)
    gc.set_threshold(100_000)
    gc.freeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("types", nargs="*", metavar="MODEL_TYPE")
    parser.add_argument("--json", type=Path, help="write every outcome here")
    arguments, known = parser.parse_args(), sorted(transformers.CONFIG_MAPPING.keys())
    if unknown := set(arguments.types) - set(known):
        parser.error(f"transformers has no {', '.join(sorted(unknown))}")
    start, outcomes = time.monotonic(), {}
    warm_up()
    for model_type, outcome in guarded(arguments.types or known):
        outcomes[model_type] = outcome
        if outcome.reason:
            print(f"{model_type}: {outcome.kind}: {outcome.reason}", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps({name: asdict(each) for name, each in outcomes.items()}, indent=1))
    gc.unfreeze()
    counts = Counter(outcome.kind for outcome in outcomes.values())
    shrunk = counts[VERIFIED] + counts[REFUSED] + counts[WRONG]
    partly = sum(outcome.kind == VERIFIED and bool(outcome.reason) for outcome in outcomes.values())
    print(
        f"\ntransformers {transformers.__version__}, {len(outcomes)} model types, {time.monotonic() - start:.0f} s\n"
        f"{counts[NO_CLASS]} have no model class, {counts[UNSHRUNK]} do not shrink, {shrunk} shrink\n"
        f"{counts[VERIFIED]} verify ({counts[VERIFIED] / max(shrunk, 1):.1%}), {partly} with a tower unreached\n"
        f"{counts[REFUSED]} are refused, {counts[WRONG]} are wrong"
    )
    return int(counts[WRONG] > 0 or counts[VERIFIED] < 0.9 * shrunk)


if __name__ == "__main__":
    sys.exit(main())
