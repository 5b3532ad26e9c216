"""Runs the folders that we write in real mlx-lm, and verifies those that it writes. Exits 1 if one check fails.

    python benchmarks/mlx_check [--only TEXT]

Needs mlx-lm beside weightsmith, and downloads 270 MB.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import families
import published


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", metavar="TEXT", help="run the checks that have this in their name")
    options = parser.parse_args()
    offered = [*families.checks(), *published.checks()]
    chosen = [(name, check) for name, check in offered if any(text in name for text in options.only or [""])]
    if not chosen:
        parser.error(f"no check has {' or '.join(options.only)} in its name")
    failures = 0
    for name, check in chosen:
        try:
            with TemporaryDirectory() as scratch:
                print(f"ok      {name}: {check(Path(scratch))}", flush=True)
        except Exception as error:  # mlx-lm raises whatever the failing line does.
            print(f"FAILED  {name}: {type(error).__name__}: {error}", flush=True)
            failures += 1
    print(f"{len(chosen) - failures} of {len(chosen)} passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
