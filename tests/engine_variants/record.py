"""Records what real vLLM holds for the named variants, or for all. `make vllm-record` runs this."""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

from engine_variants import cpu_vllm, vllm_loading

# isort: split
import torch

from engine_variants.catalog import Split, read_variants
from engine_variants.digest import folder_digest
from engine_variants.recording import read_recording, write_recording
from engine_variants.shapes import shapes_of
from engine_variants.sources import write_source

METHOD = (
    "vLLM's default loader in bfloat16 on a CPU, one process for each rank, then its sharded_state writer, before "
    "process_weights_after_loading. Checks of what the CPU's kernels accept were skipped."
)


def work_as_rank(count, rank, jobs, scratch):
    os.environ["VLLM_DIST_IDENT"] = str(os.getpid())  # Ranks that differ here set up no shared memory.
    vllm_loading.join_ranks(count, rank, scratch / f"meeting-{count}")
    for name, split in jobs:
        out = scratch / name / split
        out.mkdir(exist_ok=True)
        try:
            vllm_loading.load_and_save(scratch / name / "source", Split.named(split), out)
        except Exception as error:
            (out / f"{rank}.error").write_text(f"{type(error).__name__}: {error}".split(". ")[0].splitlines()[0][:140])
        torch.distributed.barrier()


def load_on_ranks(count, jobs, scratch):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=work_as_rank, args=(count, rank, jobs, scratch)) for rank in range(count)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    if any(process.exitcode for process in ranks):
        raise SystemExit("A rank died, so nothing was recorded.")


def outcomes(variant, folder):
    held, failed = {}, {}
    for split in variant.splits:
        if errors := sorted((folder / split).glob("*.error")):
            failed[split] = errors[0].read_text()
        else:
            held[split] = folder_digest(folder / split)
    return {"held": held, "failed": failed}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="VARIANT")
    names = parser.parse_args().names
    known = read_variants()
    variants = [known[name] for name in names or known]
    entries = {name: entry for name, entry in read_recording().items() if name in known} if names else {}
    vllm_loading.accept_any_model()
    with tempfile.TemporaryDirectory() as folder:
        scratch, shapes, jobs_by_ranks = Path(folder), {}, {}
        for variant in variants:
            shapes[variant.name] = shapes_of(variant)
            write_source(variant, shapes[variant.name], scratch / variant.name / "source")
            for split in variant.splits:
                jobs_by_ranks.setdefault(Split.named(split).ranks, []).append((variant.name, split))
        for count, jobs in jobs_by_ranks.items():
            load_on_ranks(count, jobs, scratch)
        for variant in variants:
            entries[variant.name] = outcomes(variant, scratch / variant.name) | {"shapes": shapes[variant.name]}
    write_recording(cpu_vllm.VERSIONS | {"method": METHOD}, entries)


if __name__ == "__main__":
    main()
