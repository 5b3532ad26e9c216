"""Runs the benchmarks, each part in a process of its own, and exits 1 at the end if any missed a target or crashed.

python benchmarks/run.py                        everything
python benchmarks/run.py --quick                fewer rounds, and without the largest models
python benchmarks/run.py convert verify.llama   one section, and one part of another
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import CACHE_VARIABLE, MISSED, QUICK_VARIABLE

HERE = Path(__file__).parent
SECTIONS = {
    "convert": "convert",
    "verify": "verify",
    "trainers": "trainers",
    "lora": "lora",
    "diagnosis": "diagnosis",
    "kernels": "scan_and_delta",
}
"""Each one's script. One that has a dict named PARTS takes the name of a part as its argument."""
NOT_QUICK = {"convert.wide", "verify.deep", "verify.large"}  # Models of 16 to 30 GB.
NOT_QUICK |= {"convert.cold", "convert.depth", "verify.cold"}  # Slow, and with no target.


def parts_of(section):
    """Names and commands."""
    script = HERE / f"{SECTIONS[section]}.py"
    command = [sys.executable, "-u", script]
    try:
        has_parts = "\nPARTS = " in script.read_text("utf-8")  # Importing the others would load torch.
        parts = importlib.import_module(script.stem).PARTS if has_parts else ()
    except Exception:  # Running it will show why, and count as a crash.
        parts = ()
    return {f"{section}.{part}": [*command, part] for part in parts} or {section: command}


def run(name, command, environment):
    """Shows its output as it comes. Returns a line for each miss, and for a crash."""
    print(f"\n# {name}", flush=True)
    problems, begin = [], time.perf_counter()
    with (
        tempfile.TemporaryDirectory(prefix="weightsmith-bench-") as work,  # A killed part cannot clear up itself.
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment | {"TMPDIR": work}) as process,
    ):
        for line in process.stdout:
            print(line, end="", flush=True)
            if MISSED in line:
                problems.append(f"{name}: {line.strip()}")
    if process.returncode:
        problems.append(f"{name}: ended with exit code {process.returncode}, so rows may be missing")
    print(f"  ({time.perf_counter() - begin:.0f} s)", flush=True)
    return problems


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SECTION[.PART]")
    parser.add_argument("--quick", action="store_true", help="fewer rounds; the largest parts only if they are named")
    parser.add_argument("--list", action="store_true", help="name the parts, and run none")
    options = parser.parse_args(arguments)
    every = {name: command for section in SECTIONS for name, command in parts_of(section).items()}
    if unknown := set(options.names) - {*SECTIONS, *every}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(every)}")
    asked = [name for name in every if not options.names or {name, name.partition(".")[0]} & {*options.names}]
    left_out = [name for name in asked if options.quick and name in NOT_QUICK and name not in options.names]
    chosen = [name for name in asked if name not in left_out]
    if options.list:
        print("\n".join(chosen))
        return 0
    with tempfile.TemporaryDirectory(prefix="weightsmith-bench-models-") as cache:
        environment = os.environ | {CACHE_VARIABLE: cache} | ({QUICK_VARIABLE: "1"} if options.quick else {})
        problems = [problem for name in chosen for problem in run(name, every[name], environment)]
    print(f"\n# {len(chosen)} parts were run" + (f"; --quick left out {', '.join(left_out)}" if left_out else ""))
    print("\n".join(problems) or "No target was missed.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
