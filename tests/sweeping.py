"""What the sweep of architectures, and its sample among the tests, ask of one model."""

import inspect
import shutil
from collections.abc import Mapping
from random import Random

import torch
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from weightsmith import verify
from weightsmith.support.errors import InputError
from weightsmith.verification.golden.files import read_golden
from weightsmith.verification.record import record_golden


class Wrong(AssertionError):
    pass


class Undecided(AssertionError):
    pass


def examine(model, source, scratch):
    """`model` is an ordinary load of `source`. Returns the towers that go unreached; InputError is a refusal."""
    recorded = scratch / "recorded.safetensors"
    record_golden(source, recorded, device="cpu")
    copy, golden = shutil.copytree(source, scratch / "copy"), scratch / "outside.safetensors"
    try:
        inputs = read_golden(recorded).inputs
        report = _passed("a copy", verify(copy, source=source, device="cpu"))
        entries = {**ordinary_outputs(model, inputs), **inputs}
        save_file({name: values.contiguous().clone() for name, values in entries.items()}, golden)
        outside = verify(copy, golden=golden, device="cpu")
        if outside.verdict == "inconclusive":
            raise Undecided(outside.reason)
        _passed("against an ordinary load", outside)
        planted = plant_fault(copy / "model.safetensors")
        faulty = verify(copy, golden=recorded, source=source, device="cpu")
    except InputError as error:
        raise Wrong(f"it was recorded, and then refused: {error}") from error
    if faulty.verdict != "fail" or [suspect["tensor"] for suspect in faulty.suspects[:1]] != [planted]:
        raise Wrong(f"with a fault in {planted}: {faulty.verdict}, {faulty.suspects[:2]}")
    unreached = " ".join(text for text in report.unexercised if "does not reach" in text)
    return " and ".join(f"no input reaches its {tower} tower" for tower in ("vision", "audio") if tower in unreached)


def _passed(what, report):
    if report.verdict != "pass":
        found = [f"{finding.tensor} {finding.explanation}" for finding in report.findings[:2]]
        raise Wrong(f"{what}: {report.verdict}, error {report.relative_error}, {report.reason or found}")
    return report


def ordinary_outputs(model, inputs):
    """By name. Some models draw as they run, so the seed is the one that weightsmith uses."""
    models = (each for each in model.modules() if isinstance(each, PreTrainedModel))
    model = next(each for each in models if type(each).forward is not torch.nn.Module.forward)
    takes = inspect.signature(model.forward).parameters
    switches = {"use_cache": False} if "use_cache" in takes else {}
    try:
        output = _seeded_run(model, inputs, switches)
    except ValueError:  # A cache refuses a model that has no attention layer.
        output = _seeded_run(model, inputs, {"use_cache": False})
    fields = output if isinstance(output, Mapping) else {"logits": next(_numbers(output))}
    # A golden would take an output that is named like an argument for an input.
    found = {name: first for name, each in fields.items() for first in [*_numbers(each)][:1] if name not in takes}
    return {name: each for name, each in found.items() if each is fields[name] and "loss" not in name} or found


def _seeded_run(model, inputs, switches):
    torch.manual_seed(0)
    with torch.no_grad():
        return model(**{name: values.clone() for name, values in inputs.items()}, **switches)


def _numbers(tree):
    if isinstance(tree, torch.Tensor) and tree.is_floating_point() and tree.numel():
        yield tree
    for member in tree.values() if isinstance(tree, Mapping) else tree if isinstance(tree, tuple | list) else ():
        yield from _numbers(member)


def plant_fault(file):
    """Moves the values of one matrix along by one place, and returns its name."""
    tensors = {name: values.clone() for name, values in load_file(file).items()}
    names = [name for name, each in tensors.items() if [*_numbers(each)] and each.squeeze().ndim > 1]
    name = Random(" ".join(sorted(tensors))).choice(sorted(n for n in names if tensors[n].min() < tensors[n].max()))
    tensors[name] = tensors[name].roll(1)
    save_file(tensors, file, {"format": "pt"})
    return name
