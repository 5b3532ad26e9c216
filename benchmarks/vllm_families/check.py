"""Has real vLLM run a forward pass on each family's converted folder, and compares with transformers on the source.

`make vllm-families` runs this in vLLM's environment. Prints the largest difference for each prompt, and exits 1
if any run fails. A run that differs is repeated on the source with vLLM's default loader, to show who is at fault.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from engine_variants import cpu_vllm

# isort: split
import yaml
from engine_variants.catalog import Split, merged, read_variants
from engine_variants.shapes import shapes_of
from engine_variants.sources import write_source
from safetensors.torch import load_file, save_file

from vllm_families.outputs import from_transformers, from_vllm
from vllm_families.prompts import write_processor

TOLERANCE = {"float32": 2e-4, "bfloat16": 0.5}


@dataclass(frozen=True)
class Run:
    variant: str
    config: dict = field(default_factory=dict)
    oracle: dict = field(default_factory=dict)
    engine: dict = field(default_factory=dict)
    dtype: str = "float32"
    split: str = "vllm"
    stand_in: str | None = None
    picture: bool = True
    damaged: str | None = None


def read_runs():
    entries = yaml.safe_load(Path(__file__).with_name("runs.yaml").read_text())
    return {name: Run(**{"variant": f"{name}-other"} | entry) for name, entry in entries.items()}


def in_own_process(function, *arguments, **keywords):
    """An engine does not give back what it holds. Forking saves importing vLLM again."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments, **keywords).result()


def convert(weightsmith, source, out, split):
    options = ["--to", "vllm", "--tp", str(split.tp), "--pp", str(split.pp), *["--ep"] * split.ep]
    own_packages = os.environ | {"PYTHONPATH": ""}
    done = subprocess.run([weightsmith, "convert", source, out, *options], env=own_packages, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())


def reverse_rows(folder, name):
    file = folder / "model-rank-0-part-0.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    save_file(tensors | {name: tensors[name].flip(0)}, file)


def errors_of(run, folder, config, expected, load_format):
    split = Split.named(run.split)
    ranks = {"tensor_parallel_size": split.tp, "pipeline_parallel_size": split.pp, "enable_expert_parallel": split.ep}
    arguments = {"load_format": load_format, "dtype": run.dtype} | ranks | run.engine
    found = in_own_process(from_vllm, folder, config, run.stand_in, **arguments)
    return {name: (found[name] - expected[name]).abs().max().item() for name in expected}


def described(errors):
    return ", ".join(f"{prompt} {error:.1e}" for prompt, error in errors.items())


def judge(run, variant, weightsmith, scratch):
    """Whether the run passed, and its figures."""
    variant = replace(variant, config=merged(variant.config, run.config))
    config, source, converted = variant.full_config(), scratch / "source", scratch / "converted"
    write_source(variant, shapes_of(variant), source)
    write_processor(config, source)
    expected = from_transformers(source, config, run.oracle)
    if not run.picture:
        del expected["picture"]
    convert(weightsmith, source, converted, Split.named(run.split))
    if run.damaged:
        reverse_rows(converted, run.damaged)
    errors = errors_of(run, converted, config, expected, "sharded_state")
    if all(error <= TOLERANCE[run.dtype] for error in errors.values()):
        return not run.damaged, described(errors)
    on_source = errors_of(run, source, config, expected, "auto")
    return bool(run.damaged), f"{described(errors)}; vLLM on the source: {described(on_source)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weightsmith", help="the command that converts")
    parser.add_argument("names", nargs="*", metavar="RUN", help="from runs.yaml; all of them by default")
    options = parser.parse_args()
    runs, variants, failures = read_runs(), read_variants(), 0
    print(", ".join(f"{package} {version}" for package, version in cpu_vllm.VERSIONS.items()), flush=True)
    for name in options.names or runs:
        run = runs[name]
        with tempfile.TemporaryDirectory() as scratch:
            try:
                passed, figures = judge(run, variants[run.variant], options.weightsmith, Path(scratch))
            except Exception as error:
                passed, figures = False, f"{type(error).__name__}: {error}"
        failures += not passed
        print(f"{'ok    ' if passed else 'FAILED'} {name:28} {run.dtype:9} {figures}", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
