"""Measures the verifier on quantised copies.

    python benchmarks/quantized/faults.py [tiny] [real] [honest] [smallest] [--copies DIR] [--seed N] [--only TEXT]

tiny       every fault that fits, in each tiny copy
real       each fault once, in one of the copies of SmolLM2-135M-Instruct
honest     the held-out copies as they are, which must all pass, and those that a quantiser broke
smallest   the least damage that is caught, for each format and width

DIR is what copies.py wrote. Exits 1 if a target is missed.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from weightsmith import convert, verify
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.gate.faults.kinds import Plantable
from weightsmith.gate.faults.planting import plant
from weightsmith.gate.faults.quantized import codes, scales
from weightsmith.gate.faults.quantized.kinds import quantized_faults
from weightsmith.gate.faults.quantized.modules import module_names
from weightsmith.gate.faults.specimen import NotApplicable, Specimen
from weightsmith.gate.mutation import Mutator
from weightsmith.support.errors import InputError

ROOT = Path(__file__).resolve().parents[2]
COPIES = ROOT / "out" / "quantized-copies"
PARTS = ("tiny", "real", "honest", "smallest")
TRIALS = 3
SIZES = (1, 0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005)
STEPS = (128, 64, 32, 16, 8, 4, 2, 1)


@dataclass(frozen=True)
class Copy:
    name: str
    folder: Path
    source: Path

    def mutator(self, work):
        return Mutator(open_checkpoint(self.folder), [None], partial(verify, source=self.source), work)

    def objection(self):
        """Why the copy, as it is, does not pass."""
        try:
            report = verify(self.folder, source=self.source)
        except InputError as error:
            return f"refused: {error}"
        found = [f"{finding.tensor}: {finding.explanation}" for finding in report.findings]
        return None if report.verdict == "pass" else f"{report.verdict}: {next(iter(found), report.reason)}"


def made(options, group):
    copies = [path.with_suffix("") for path in sorted((options.copies / group).glob("*.json"))]
    if not copies:
        raise SystemExit(f"{options.copies / group}: no copies. `make faults` makes them, with quantized/copies.py.")
    return [Copy(f"{group}/{path.name}", path, path.with_suffix(".source").resolve()) for path in copies]


def is_real(copy):
    return (copy.source / "tokenizer.json").exists()


def tiny_copies(options, work):
    golden = ROOT / "golden"
    for truth in sorted(golden.glob("quantized/truth/*")):
        source = "gpt-oss-source" if truth.name.startswith("gpt-oss") else "source"
        yield Copy(truth.name, golden / "quantized" / truth.name, golden / "quantized" / source)
    yield Copy("mlx/step3p5-4bit", golden / "mlx/step3p5-4bit", golden / "gguf/step3p5/source")
    for case, form in (("llama", "affine4"), ("llama", "affine8"), ("qwen3-moe", "affine4")):
        source, out = golden / "gguf" / case / "source", work / f"{case}-{form}"
        convert(source, out, to="mlx", quantize=form, overwrite=True)
        yield Copy(f"mlx/{out.name}", out, source)
    yield from (copy for copy in made(options, "variants") + made(options, "tuning") if not is_real(copy))


def plant_in(copy, faults, options, work):
    """The outcomes, or None if the copy fails with no fault in it."""
    mutator, mutants = copy.mutator(work), []
    try:
        mutator.control()
    except InputError as error:
        print(f"ALARM {copy.name}: {copy.objection() or error}", flush=True)
        return None
    for fault in faults:
        if mutant := mutator.attempt(fault, f"{options.seed} {copy.name}"):
            mutants.append(mutant)
            if not mutant.named:
                print(
                    f"{'MISNAMED' if mutant.caught else 'MISSED'} {copy.name}: {mutant.fault}, in "
                    f"{mutant.planted_in[0]} -> {mutant.verdict}, {mutant.suspect}: {mutant.explanation}",
                    flush=True,
                )
    return mutants


def wanted_faults(copy, options):
    faults = quantized_faults(open_checkpoint(copy.source))
    return [fault for fault in faults if options.only in f"{copy.name}: {fault.kind}: {fault.description}"]


def tiny(options, work):
    plans = [(copy, wanted_faults(copy, options)) for copy in tiny_copies(options, work)]
    return [plant_in(copy, faults, options, work) for copy, faults in plans if faults]


def fits(fault, copy, options):
    """Whether `Mutator.attempt` will find a place for it."""
    try:
        fault.damage(Specimen(open_checkpoint(copy.folder), Random(f"{options.seed} {copy.name} {fault.description}")))
    except NotApplicable:
        return False
    return True


def real(options, work):
    """The faults are dealt round the copies, so that each kind is planted in one of them."""
    copies = [copy for copy in made(options, "tuning") if "smollm2" in copy.name]
    offers = {copy: {fault.description: fault for fault in wanted_faults(copy, options)} for copy in copies}
    descriptions = sorted({description for offer in offers.values() for description in offer})
    hands = defaultdict(list)
    for description in Random(options.seed).sample(descriptions, len(descriptions)):
        idlest = sorted(copies, key=lambda copy: len(hands[copy]))
        able = (c for c in idlest if description in offers[c] and fits(offers[c][description], c, options))
        if copy := next(able, None):
            hands[copy].append(offers[copy][description])
    return [plant_in(copy, faults, options, work) for copy, faults in hands.items() if faults]


def summarise(outcomes):
    kinds, total = defaultdict(Counter), Counter()
    for mutant in (mutant for mutants in outcomes for mutant in mutants or ()):
        for tally in (kinds[mutant.kind], total):
            tally.update(planted=1, caught=int(mutant.caught), named=int(mutant.named))
    print("\n| kind | planted | caught | named first |\n|---|---|---|---|")
    for kind, tally in [*sorted(kinds.items()), ("all", total)]:
        print(f"| {kind} | {tally['planted']} | {tally['caught']} | {tally['named']} |")
    caught, named = (total[key] / max(total["planted"], 1) for key in ("caught", "named"))
    print(f"\nPlanted {total['planted']} (target 300) in {sum(map(bool, outcomes))} copies.")
    print(f"Caught {caught:.1%} (target 99%); right first suspect {named:.1%} (target 95%).")
    print(f"Copies that failed with no fault planted: {outcomes.count(None)} (target 0).")
    return total["planted"] >= 300 and caught >= 0.99 and named >= 0.95 and None not in outcomes


def honest(options):
    copies, alarms = [copy for copy in made(options, "held-out") if options.only in copy.name], 0
    for copy in copies:
        if objection := copy.objection():
            alarms += 1
            kl = json.loads(copy.folder.with_suffix(".json").read_text())["kl"]
            print(f"ALARM {copy.name} (KL {kl:.2g}): {objection}", flush=True)
    print(f"\n{len(copies)} held-out copies, {sum(map(is_real, copies))} of real models: {alarms} alarms (target 0).")
    broken = {copy.name: copy.objection() for copy in made(options, "broken") if options.only in copy.name}
    for name, objection in broken.items():
        print(f"{name}: {objection or 'PASSED, though its quantiser broke it'}")
    return alarms == 0 and all(broken.values())


def planted_caught(mutator, damage, seed):
    """None where the copy cannot take that damage."""
    mutant = mutator.attempt(Plantable("", "", damage), seed)
    return mutant and mutant.caught


def other_source_caught(copy, work, size, seed):
    """Noise in one matrix of the source stands for a copy of a nearby fine-tune."""
    source = Specimen(open_checkpoint(copy.source), Random(seed))
    modules = module_names(Specimen(open_checkpoint(copy.folder), Random(seed)), r"\.\d+\.")
    name = source.choose([name for name in source.weights() if name.removesuffix(".weight") in modules])
    noise = np.random.default_rng(source.random.getrandbits(32)).standard_normal(source.shape(name))
    with TemporaryDirectory(dir=work) as other:
        plant(source.checkpoint, source.compute(name, lambda w: w + size * w.std() * noise), Path(other))
        return verify(copy.folder, source=other).verdict == "fail"


def least(rungs, caught, seed, form):
    """Goes down the rungs until a trial is missed. `caught` gives None for a rung that does not apply."""
    passed = "n/a"
    for rung in rungs:
        outcomes = [caught(rung, f"{seed} {trial}") for trial in range(TRIALS)]
        if False in outcomes:
            return f"over {form(rung)}" if passed == "n/a" else passed
        passed = form(rung) if True in outcomes else passed
    return passed


def ladders(copy, seed, work):
    planted, percent = partial(planted_caught, copy.mutator(work)), lambda size: f"{100 * size:g}%"
    return [
        least(SIZES, lambda size, seed: planted(partial(scales.multiply, factor=1 + size), seed), seed, percent),
        least(SIZES, partial(other_source_caught, copy, work), seed, percent),
        least(STEPS, lambda steps, seed: planted(partial(codes.move_one_code, steps=steps), seed), seed, str),
    ]


def smallest(options, work):
    print(f"\nThe smallest change that was caught in each of {TRIALS} trials, as were all larger ones.\n")
    print("| copy | one module's scales raised by | noise in one source matrix | steps that one code moved |")
    print("|---" * 4 + "|")
    for copy in tiny_copies(options, work):
        if options.only in copy.name and not copy.objection():
            print(f"| {copy.name} | {' | '.join(ladders(copy, options.seed, work))} |", flush=True)


def quantized(options, work, parts=PARTS):
    outcomes = [each for part in (tiny, real) if part.__name__ in parts for each in part(options, work)]
    met = summarise(outcomes) if outcomes else True
    if "honest" in parts:
        met &= honest(options)
    if "smallest" in parts:
        smallest(options, work)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--copies", type=Path, default=COPIES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help='only where "COPY: KIND: FAULT" contains this text')
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {', '.join(unknown)}: choose from {', '.join(PARTS)}")
    with TemporaryDirectory(prefix="weightsmith-faults-") as work:
        return 0 if quantized(options, Path(work), options.parts or PARTS) else 1


if __name__ == "__main__":
    sys.exit(main())
