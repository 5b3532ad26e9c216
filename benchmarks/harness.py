"""Times whole processes beside each other: interleaved, with the median time and the peak memory of each."""

import contextlib
import hashlib
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

WEIGHTSMITH = [str(Path(sys.executable).with_name("weightsmith"))]
MISSED = "MISSED"
"""run.py looks for this word in what a benchmark prints."""
QUICK_VARIABLE, CACHE_VARIABLE = "WEIGHTSMITH_BENCH_QUICK", "WEIGHTSMITH_BENCH_CACHE"
QUICK = bool(os.environ.get(QUICK_VARIABLE))
_QUICK_ROUNDS, _QUICK_SECONDS = 3, 12
"""A quick comparison starts no further round after either of these."""
_MOST_CACHED_BYTES = 2.5e9  # The larger models are each used once.

# A child's peak memory starts from its parent's, so a parent of a few MiB starts each command.
_LAUNCHER = """
import os, sys, time
begin = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - begin, usage.ru_maxrss)
"""


@dataclass(frozen=True)
class Measure:
    seconds: float
    mebibytes: float
    spread: tuple[float, float] = (0, 0)
    """The fastest and the slowest run."""

    def __str__(self):
        spread = f" ({self.spread[0]:.2f}-{self.spread[1]:.2f})" if self.spread[1] else ""
        return f"{self.seconds:.2f} s{spread}, {self.mebibytes:.0f} MiB"


def measure(command, exit_code=0):
    """Run a command once."""
    launched = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True
    )
    code, seconds, peak = launched.stdout.split() or (None, 0, 0)
    if code != str(exit_code):
        raise RuntimeError(f"{command} exited {code}:\n{launched.stderr[-2000:]}")
    return Measure(float(seconds), int(peak) / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def compare(commands, repeats=5, before=lambda label: None):
    """`commands` maps labels to argument lists. `before` runs, untimed, ahead of every run."""
    runs = {label: [] for label in commands}
    order, begin = deque(commands), time.perf_counter()
    for _ in range(min(repeats, _QUICK_ROUNDS) if QUICK else repeats):
        for label in order:
            before(label)
            runs[label].append(measure(commands[label]))
        order.rotate()  # A run's speed depends on what the one before left in memory.
        if QUICK and time.perf_counter() - begin > _QUICK_SECONDS:
            break
    results = {}
    for label, found in runs.items():
        times = [run.seconds for run in found]
        results[label] = Measure(
            statistics.median(times),
            max(run.mebibytes for run in found),
            (min(times), max(times)) if times[1:] else (0, 0),
        )
        print(f"  {label}: {results[label]}", flush=True)
    return results


def judge(what, value, most, unit="x"):
    print(f"  {what}: {value:.2f} {unit} (at most {most}: {'met' if value <= most else MISSED})", flush=True)


def report(what, value):
    print(f"  {what}: {value:.2f} x (no target)", flush=True)


def synth(config, folder, *options):
    """A random checkpoint for a config given as a dict. Under run.py its weights may be shared: never write in them."""
    text, cache = json.dumps(config, sort_keys=True), os.environ.get(CACHE_VARIABLE)
    kept = cache and Path(cache, hashlib.sha256(repr((text, options)).encode()).hexdigest())
    remove(folder)
    if kept and kept.exists():
        return shutil.copytree(kept, folder, copy_function=_sharing_weights)
    file = folder.with_suffix(".json")
    file.write_text(text)
    subprocess.run([*WEIGHTSMITH, "synth", file, folder, *options], check=True, stdout=subprocess.DEVNULL)
    os.sync()  # Or writing it back would slow the first runs.
    if kept and size_of(folder) <= _MOST_CACHED_BYTES:
        shutil.copytree(folder, kept, copy_function=_sharing_weights)
    return folder


def _sharing_weights(source, target):
    (os.link if source.endswith(".safetensors") else shutil.copy)(source, target)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))


def reading(folder):
    """The command that reads a folder's weights once, and so puts them in the page cache."""
    return ["cat", *sorted(folder.glob("*.safetensors"))]


def evict(folder):
    """Drop a folder's weights from the page cache."""
    for file in folder.glob("*.safetensors"):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def remove(folder):
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def scratch():
    """A folder under TMPDIR that is deleted afterwards."""
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {time.strftime('%Y-%m-%d')}")
    with tempfile.TemporaryDirectory(prefix="weightsmith-bench-") as folder:
        yield Path(folder)
