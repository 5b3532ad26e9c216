"""Every family against its outside logits, then the paths that decode lossy weights, and one that diagnoses."""

import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file, save_file

from weightsmith import convert, verify
from weightsmith.reference.kernels.dispatch import kernel_warnings

GOLDEN = Path(__file__).resolve().parents[2] / "golden"


def checks(device):
    goldens = sorted(GOLDEN.rglob("expected.safetensors"))
    yield "golden cases", lambda: (bool(goldens), len(goldens))
    for golden in goldens:
        yield name_of(golden.parent), partial(passes, device, golden.with_name("source"), golden=golden)
    for truth in sorted(GOLDEN.glob("quantized/truth/*")):
        copy = GOLDEN / "quantized" / truth.name
        source = copy.with_name("gpt-oss-source" if copy.name.startswith("gpt-oss") else "source")
        yield name_of(copy), partial(passes, device, copy, source=source)
    for file in sorted(GOLDEN.glob("gguf/*/*.gguf")):
        if file.with_name("source").exists():
            yield name_of(file), partial(passes, device, file, source=file.with_name("source"))
    yield "qwen3-moe on two ranks", partial(passes_once_converted, device, GOLDEN / "qwen3-moe/source", tp=2)
    yield "a planted fault", partial(names_a_fault, device, GOLDEN / "llama/source")
    yield "Triton never gave way", lambda: (not kernel_warnings(), " ".join(kernel_warnings()) or "no warning")


def name_of(path):
    return path.relative_to(GOLDEN).as_posix()


def passes(device, folder, **against):
    report = verify(folder, device=device, **against)
    return (report.verdict, report.device) == ("pass", device), f"{report.verdict} on {report.device}"


def passes_once_converted(device, source, **options):
    with TemporaryDirectory() as work:
        return passes(device, convert(source, Path(work, "out"), **options).out, source=source)


def names_a_fault(device, source, name="model.layers.1.self_attn.o_proj.weight"):
    with TemporaryDirectory() as work:
        copy = shutil.copytree(source, Path(work, "copy"))
        tensors = load_file(source / "model.safetensors")
        save_file(tensors | {name: -tensors[name]}, copy / "model.safetensors", {"format": "pt"})
        report = verify(copy, source=source, device=device)
    named = [finding.tensor for finding in report.findings]
    return report.verdict == "fail" and named == [name], f"{report.verdict}, naming {', '.join(named) or 'nothing'}"
