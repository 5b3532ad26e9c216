"""Whose reading of a `quantization_config` a folder is held to."""

from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.quantization import Quantization
from weightsmith.reference.codecs import by_transformers
from weightsmith.reference.codecs.claims import broken_patterns, misreadings
from weightsmith.reference.layouts.vllm import LAYOUTS, quantized_modules
from weightsmith.reference.mistakes import Problem
from weightsmith.reference.subject import Subject


def scheme_problems(subject: Subject, scheme: Quantization) -> list[Problem]:
    """An engine's layout has one loader. A published folder has two, and where only the other misreads it, that warns.

    transformers decides for a model and a scheme that it has. For others, either loader will do.
    """
    if broken := list(broken_patterns(scheme)):
        return broken
    binding, engine = subject.binding, subject.layout in LAYOUTS
    if not engine and subject.layout != HF:
        return []
    held = subject.reader.quantized
    of_engine = misreadings(binding, held, quantized_modules.interpret(binding, scheme, engine), subject.unreadable)
    if engine or not by_transformers.reads(scheme):
        return of_engine
    own = misreadings(binding, held, by_transformers.interpret(binding, scheme), subject.unreadable)
    if not own:
        binding.warnings += [f"{problem.tensor}: {problem.explanation}." for problem in of_engine]
        return []
    has_roles = all(subject.model.weights[name].role for name in held)  # The engine's names follow from them.
    return of_engine if has_roles and not subject.family.transformers else own
