"""Measures the verifier: faults caught and named, false alarms, and the cost of a failing run.

    python benchmarks/faults.py [planted] [clean] [smollm2] [quantized] [--seed N] [--only TEXT] [--json FILE]

planted   every fault that fits, in each target of each golden case and in a model with idle experts
clean     100 correct folders: 80 conversions, 10 loaded and saved by transformers, 10 with another processor's golden
smollm2   eight faults in layer 17 of SmolLM2-135M-Instruct (downloads 270 MB)
quantized faults in quantised copies, and honest ones; needs those of quantized/copies.py, in --copies DIR

Exits 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import string
import subprocess
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import asdict
from quantized.faults import COPIES, quantized
from tokenizers import Tokenizer, models

from weightsmith import verify
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.ranks import SINGLE
from weightsmith.conversion.api import convert
from weightsmith.conversion.synth import synth
from weightsmith.gate.faults import order, values
from weightsmith.gate.faults.kinds import FAULTS
from weightsmith.gate.faults.planting import plant
from weightsmith.gate.faults.specimen import Specimen
from weightsmith.gate.folders import find_cases
from weightsmith.gate.mutation import Mutator
from weightsmith.verification.record import record_golden

GOLDEN = Path(__file__).resolve().parents[1] / "golden"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The faults that the verifier's catalogue of repairs promises to confirm.
KINDS_IN_CATALOGUE = {"swapped halves", "interleaving", "RoPE permutation", "transpose", "norm offset"}
KINDS_IN_CATALOGUE |= {"arithmetic", "expert or layer order", "precision: offset", "precision: router"}
OTHERS_IN_CATALOGUE = {order.exchange_in_layer, order.exchange_across_layers, values.tie_distinct_head}
OTHERS_IN_CATALOGUE |= {values.zero_tensor, values.write_nan}
CATALOGUE = {f.description for f in FAULTS if f.kind in KINDS_IN_CATALOGUE or f.damage in OTHERS_IN_CATALOGUE}


def add_side_files(source):
    """The golden cases have none. The tokenizer has one token per character, and two merges."""
    vocabulary = {token: index for index, token in enumerate(["<unk>", "<s>", "</s>", "th", "the", *string.printable])}
    Tokenizer(models.BPE(vocabulary, [("t", "h"), ("th", "e")], unk_token="<unk>")).save(str(source / "tokenizer.json"))
    special = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (source / "tokenizer_config.json").write_text(json.dumps(special | {"padding_side": "left"}))
    (source / "generation_config.json").write_text(json.dumps({"bos_token_id": 1, "eos_token_id": [2, 0]}))
    turns = "{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    (source / "chat_template.jinja").write_text(turns + "{% if add_generation_prompt %}<s>{% endif %}")


def folder_cases():
    """GGUF files take other faults, which `check golden/gguf --mutate` plants."""
    return [job for job in find_cases(GOLDEN) if job.layout != "gguf"]


def subjects(seed, work):
    """(name, source, layout, parallelism, tokens in the golden's input)"""
    for job in folder_cases():
        source = work / Path(job.source).parent.name
        if not source.exists():
            add_side_files(shutil.copytree(job.source, source))
            (source / "helpers.py").write_text("SCALE = 1\n")
        yield job.name, source, job.layout, job.parallelism, None
    for name in ("llama", "step3p5", "aliceai", "step3p5-fp8"):
        yield f"{name}/hf", work / name, "hf", SINGLE, None
    yield "llama/torchtitan", work / "llama", "torchtitan", SINGLE, None
    config = json.loads((GOLDEN / "qwen3-moe/source/config.json").read_text()) | {"num_experts": 128}
    (work / "config.json").write_text(json.dumps(config))
    synth(work / "config.json", work / "idle-experts", seed=seed)
    # 8 tokens with 3 experts each reach at most 24 of the 128.
    yield "idle-experts/vllm", work / "idle-experts", "vllm", SINGLE, 8


def planted(options, work):
    results = []
    for name, source, layout, split, tokens in subjects(options.seed, work):
        faults = [f for f in FAULTS if options.only in f"{name}: {f.kind}: {f.description}"]
        if split != SINGLE and not options.only:  # the one-rank twin takes the rest
            others = [f for f in faults if not f.kind.startswith(("TP", "pipeline", "expert placement"))]
            faults = [f for f in faults if f not in others] + Random(f"{options.seed} {name}").sample(others, 12)
        if not faults:
            continue
        golden, out = work / f"{source.name}.safetensors", work / "out"
        if not golden.exists():
            record_golden(source, golden, tokens=tokens and list(range(3, 3 + tokens)))
        convert(source, out, to=layout, overwrite=True, **asdict(split))
        trial = Mutator(open_checkpoint(out), [golden], partial(verify, layout=layout), work, layout)
        trial.control()
        with_source = replace(trial, verify=partial(verify, layout=layout, source=source))
        for fault in faults:
            if not (mutant := trial.attempt(fault, f"{options.seed} {name}")):
                continue
            # Values that a fault destroyed, as zeros do, can be put back only from the source.
            retry = mutant.fault in CATALOGUE and not mutant.confirmed
            final = with_source.attempt(fault, f"{options.seed} {name}") if retry else mutant
            results.append((name, mutant, final))
            if not (mutant.named and final.named) or (retry and not final.confirmed):
                print(
                    f"{name}: {mutant.kind}: {mutant.fault}, in {mutant.planted_in[0]} -> "
                    f"{mutant.verdict}, {mutant.suspect}: {mutant.explanation}",
                    flush=True,
                )
    if options.json:
        options.json.write_text(json.dumps([{"case": name} | mutant.to_json() for name, mutant, _ in results]))
    return summarise(results)


def summarise(results):
    kinds, total = defaultdict(Counter), Counter()
    for _, mutant, with_source in results:
        listed = mutant.fault in CATALOGUE
        counts = {
            "planted": 1,
            "logits unmoved": mutant.visible_in_logits is False,
            "caught": mutant.caught,
            "named": mutant.named,
            "in catalogue": listed,
            "confirmed": listed and mutant.named and mutant.confirmed,
            "with --source": listed and with_source.named and with_source.confirmed,
        }
        for tally in (kinds[mutant.kind], total):
            tally.update({column: int(count) for column, count in counts.items()})
    print(f"\n| kind | {' | '.join(total)} |\n{'|---' * (len(total) + 1)}|")
    for kind, tally in [*sorted(kinds.items()), ("all", total)]:
        print(f"| {kind} | {' | '.join(map(str, tally.values()))} |")
    named = total["named"] / max(total["planted"], 1)
    alone, helped = (total[key] / max(total["in catalogue"], 1) for key in ("confirmed", "with --source"))
    print(f"\nCaught {total['caught']} of {total['planted']}; right first suspect {named:.1%} (target 95%).")
    print(f"Confirmed, of the catalogue's: {alone:.1%} by the golden, {helped:.1%} with --source (target 90%).")
    return total["caught"] == total["planted"] >= 300 and named >= 0.95 and helped >= 0.9


def reseed(source, out, seed):
    """`synth` writes no quantised weights, so those cases have each tensor's values shuffled instead."""
    checkpoint = open_checkpoint(source)
    if "quantization_config" not in checkpoint.config.values:
        synth(checkpoint.config.path, out, seed=seed)
        return
    subject, shuffle = Specimen(checkpoint, Random(seed)), np.random.default_rng(seed).permutation
    out.mkdir()
    plant(checkpoint, subject.edit(checkpoint.tensors, lambda w: shuffle(w.ravel()).reshape(w.shape)), out)


def converted(job, work, number):
    dtype = [None, None, "float32", "bfloat16", "float16"][number % 5]
    convert(work / "source", work / "out", to=job.layout, dtype=dtype, **asdict(job.parallelism))
    return verify(work / "out")


def saved_by_transformers(job, work, number):
    import transformers

    transformers.logging.disable_progress_bar()
    add_side_files(work / "source")
    model = transformers.AutoModelForCausalLM.from_pretrained(work / "source")
    model.save_pretrained(work / "out", max_shard_size=["200KB", "5GB"][number % 2])
    transformers.AutoTokenizer.from_pretrained(work / "source").save_pretrained(work / "out")
    return verify(work / "out", source=work / "source")


def recorded_on_another_processor(job, work, number):
    plain = {"ATEN_CPU_CAPABILITY": "default", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2", "ONEDNN_MAX_CPU_ISA": "SSE41"}
    command = [sys.executable, "-m", "weightsmith", "golden", "record", work / "source", work / "golden"]
    subprocess.run(command, env=os.environ | plain, check=True, capture_output=True)
    convert(work / "source", work / "out", to=job.layout, **asdict(job.parallelism))
    return verify(work / "out", golden=work / "golden")


def clean(options, work):
    cases, alarms, worst = folder_cases(), 0, 0.0
    native = [job for job in cases if Path(job.source).parent.name in ("llama", "qwen2", "qwen3-moe")]
    trials = [(converted, job) for job in Random(options.seed).sample(cases, 80)]
    trials += [(saved_by_transformers, job) for job in islice(cycle(native), 10)]
    trials += [(recorded_on_another_processor, job) for job in Random(options.seed).sample(cases, 10)]
    for number, (trial, job) in enumerate(trials):
        with TemporaryDirectory(dir=work) as scratch:
            reseed(job.source, Path(scratch, "source"), seed := 100 * options.seed + number)
            report = trial(job, Path(scratch), number)
        worst = max(worst, report.relative_error or 0.0)
        if report.verdict != "pass":
            alarms += 1
            print(f"{job.name}, {trial.__name__}, seed {seed}: {report.reason or report.findings[:1]}")
    print(f"{len(trials)} correct folders: {alarms} alarms (target 0); largest error {worst:.1e}.")
    return alarms == 0


def smollm2_faults(s):
    at = "model.layers.17."
    qkv, out, gate_up = (
        f"{at}{name}.weight" for name in ("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj")
    )
    q, k, v = order.qkv_rows(s, qkv)
    paired = np.concatenate([q, k]).reshape(-1, 2, order.head_size(s) // 2).swapaxes(1, 2).ravel()
    return {
        "k and v swapped": s.edit(qkv, lambda w: w[np.concatenate([q, v, k])]),
        "gate and up swapped": s.edit(gate_up, lambda w: np.roll(w, len(w) // 2, 0)),
        "o_proj transposed": s.edit(out, np.transpose),
        "o_proj zeroed": s.fill(out, ..., 0),
        "a norm off by 0.089": s.compute(f"{at}post_attention_layernorm.weight", lambda w: w + 0.089),
        "RoPE permutation": s.edit(qkv, lambda w: w[np.concatenate([paired, v])]),
        "down_proj x 1.02": s.compute(f"{at}mlp.down_proj.weight", lambda w: w * 1.02),
        "one row of up_proj zeroed": s.fill(gate_up, s.shape(gate_up)[0] // 2 + 100, 0),
    }


def timed_verify(folder, golden):
    """A whole process, as a user would run it."""
    command = [Path(sys.executable).with_name("weightsmith"), "verify", folder, "--golden", golden]
    started = time.perf_counter()
    finished = subprocess.run([*command, "--layout", "vllm", "--json"], capture_output=True, text=True)
    if finished.returncode not in (0, 1):
        raise SystemExit(finished.stdout + finished.stderr)
    return time.perf_counter() - started, json.loads(finished.stdout)


def smollm2(options, work):
    out, golden = work / "out", work / "golden.safetensors"
    convert(SMOLLM2, out)
    record_golden(SMOLLM2, golden)
    checkpoint, passing, failing = open_checkpoint(out), [], {}
    for fault, damage in smollm2_faults(Specimen(checkpoint, Random(0))).items():
        seconds, report = timed_verify(out, golden)
        assert report["verdict"] == "pass", report
        passing.append(seconds)
        with TemporaryDirectory(dir=work) as copy:
            failing[fault] = plant(checkpoint, damage, Path(copy)), *timed_verify(copy, golden)
    baseline, met = statistics.median(passing), True
    print(f"A passing run takes {baseline:.1f} s.\n\n| fault | error | named | diagnosis | confirmed | time |")
    print("|---" * 6 + "|")
    for fault, (changed, seconds, report) in failing.items():
        first = next(iter(report["suspects"]), {})
        named = report["verdict"] == "fail" and first.get("tensor") in changed
        cells = [f"{report['relative_error']:.1e}", named, first.get("fault"), first.get("confirmed")]
        print(f"| {fault} | {' | '.join(map(str, cells))} | {seconds / baseline:.2f} x |")
        met &= named and seconds <= 3 * baseline
    return met


def main():
    parts = {"planted": planted, "clean": clean, "smollm2": smollm2, "quantized": quantized}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help='plant only where "CASE: KIND: FAULT" contains this text')
    parser.add_argument("--json", type=Path, help="write every planted fault's outcome here")
    parser.add_argument("--copies", type=Path, default=COPIES, help="what quantized/copies.py wrote")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part {', '.join(unknown)}: choose from {', '.join(parts)}")
    met = True
    for name in options.parts or parts:
        print(f"\n## {name}\n", flush=True)
        with TemporaryDirectory(prefix="weightsmith-faults-") as work:
            met &= parts[name](options, Path(work))
    print("\nEvery target met." if met else "\nA target was MISSED.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
