"""The three jobs on tiny bundled checkpoints. Run it from the repository's root:

python examples/demo.py [FOLDER]
"""

import argparse
import shlex
import sys
from pathlib import Path

from plant_fault import swap_gate_and_up

from weightsmith.cli.app import main as command_line

TRAINED = "tests/training/cases"
SMALL = "golden/gguf"


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def run(command: str, exits: int = 0) -> None:
    """In this process, so that torch is imported once."""
    print(f"$ weightsmith {command}", flush=True)
    try:
        command_line(shlex.split(command))
    except SystemExit as end:
        if end.code != exits:
            sys.exit(f"The demo expected the exit code {exits}, and got {end.code}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Shows the three jobs, with no download.")
    parser.add_argument("folder", nargs="?", default="out/demo", help="where to write; default: out/demo")
    folder = Path(parser.parse_args().folder)
    out, checked = shlex.quote(str(folder)), "--verify --overwrite"

    say("1. Export what a trainer saved: FSDP's rank files become a transformers folder.")
    run(f"convert {TRAINED}/verl-fsdp2/source {out}/release --to hf --dtype bfloat16 {checked}")
    say("A LoRA adapter is merged into its base.")
    run(f"convert {TRAINED}/lora-plain/source {out}/merged --to hf --base {TRAINED}/lora-plain/base {checked}")

    say("2. Convert for an engine: vLLM on two GPUs.")
    run(f"convert {SMALL}/llama/source {out}/for-vllm --tp 2 {checked}")
    say("And llama.cpp.")
    run(f"convert {SMALL}/llama/source {out}/model.gguf {checked}")

    say("3. Judge any copy: a file that llama.cpp quantised.")
    run(f"verify {SMALL}/llama-256/Q4_K_M.gguf --source {SMALL}/llama-256/source")
    say("Last, gate and up are swapped in one layer of the vLLM folder. This must fail, and name the tensor.")
    swap_gate_and_up(folder / "for-vllm", layer=1)
    run(f"verify {out}/for-vllm --html {out}/report.html", exits=1)
    say(f"The planted fault was found. {folder / 'report.html'} has the report as a page.")


if __name__ == "__main__":
    main()
