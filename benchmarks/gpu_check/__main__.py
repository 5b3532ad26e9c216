"""Runs what only a GPU can show, with no network. Exits 1 if a check fails, or if there is no GPU.

    python benchmarks/gpu_check [families] [recurrences] [large] [--device cpu]

families      every golden case, quantised copy and GGUF file in golden/, verified on the device
recurrences   both Triton kernels against the recurrences
large         an 8B Llama beside transformers; needs 40 GB of GPU memory, 64 GB of memory and 33 GB under TMPDIR

`--device cpu` rehearses this script, with a tiny model and Triton's interpreter. It says nothing about a GPU.
"""

import argparse
import importlib
import os
import sys
import time
import traceback
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
PARTS = ("families", "recurrences", "large")
MOST_SECONDS = 600


def failures_in(part, device):
    """A part yields (name, check), where a check returns whether it holds, and what it found."""
    print(f"\n## {part}", flush=True)
    try:
        return [name for name, check in importlib.import_module(part).checks(device) if not holds(name, check)]
    except Exception:
        traceback.print_exc()
        return [f"{part}, which did not run to its end"]


def holds(name, check):
    try:
        held, found = check()
    except Exception as error:
        traceback.print_exc()
        held, found = False, f"{type(error).__name__}: {error}"
    print(f"  {'ok' if held else 'FAILED'}  {name}: {found}", flush=True)
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options, begin = parser.parse_args(), time.perf_counter()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {', '.join(sorted(unknown))}: choose from {', '.join(PARTS)}")
    on_gpu = options.device == "cuda"
    os.environ |= {"HF_HUB_OFFLINE": "1", "TRITON_INTERPRET": "0" if on_gpu else "1"}  # Both are read at import.
    import torch

    if on_gpu and not torch.cuda.is_available():
        print(f"torch {torch.__version__} finds no CUDA GPU, so nothing was checked. `--device cpu` rehearses.")
        return 1
    where = torch.cuda.get_device_name() if on_gpu else "the CPU, as a rehearsal that says nothing about a GPU"
    print(f"torch {torch.__version__} on {where}", flush=True)
    failed = [name for part in options.parts or PARTS for name in failures_in(part, options.device)]
    seconds = time.perf_counter() - begin
    if on_gpu and seconds > MOST_SECONDS:
        failed.append(f"the limit of {MOST_SECONDS} s")
    print(f"\n{'Failed: ' + '; '.join(failed) if failed else 'All checks hold'}. It took {seconds:.0f} s on {where}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
