"""Runs the files that we write in real llama.cpp. Exits 1 if one differs from its source.

    python benchmarks/llamacpp_check PREFIX [--only TEXT]

PREFIX is an installation of llama.cpp, with bin/, include/ and lib/. Needs a C compiler, and downloads 270 MB.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import families
import published
import splitting
from programs import Failure, LlamaCpp


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the checks that have this in their name")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        engine = LlamaCpp(options.prefix.resolve(), scratch)
        offered = [each for part in (families, splitting, published) for each in part.checks(engine, scratch)]
        chosen = [(name, check) for name, check in offered if options.only in name]
        if not chosen:
            parser.error(f"no check has {options.only!r} in its name")
        failures = 0
        for name, check in chosen:
            try:
                print(f"ok      {name}: {check()}", flush=True)
            except Failure as failure:
                print(f"FAILED  {name}: {failure}", flush=True)
                failures += 1
    print(f"{len(chosen) - failures} of {len(chosen)} passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
