"""Whose reading of a `quantization_config` a folder is held to."""

from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.quantization import Quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs import by_transformers
from weightsmith.reference.codecs.claims import broken_patterns, misreadings
from weightsmith.reference.layouts.vllm import LAYOUTS, quantized_modules
from weightsmith.reference.mistakes import Problem
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import HEAD_ROLE, Weight


def scheme_problems(subject: Subject, scheme: Quantization) -> list[Problem]:
    """An engine's layout has one loader. A published folder has two, and where only the other misreads it, that warns.

    transformers decides for a model and a scheme that it has. For others, either loader will do.
    """
    if broken := list(broken_patterns(scheme)):
        return broken
    binding, engine = subject.binding, subject.layout in LAYOUTS
    if not engine and subject.layout != HF:
        return []
    held, passed_over = subject.reader.quantized, subject.unreadable | _plain_for_unknown_reasons(subject, engine)
    of_engine = misreadings(binding, held, quantized_modules.interpret(binding, scheme, engine), passed_over)
    if engine or not by_transformers.reads(scheme):
        return of_engine
    own = misreadings(binding, held, by_transformers.interpret(binding, scheme), passed_over)
    if not own:
        binding.warnings += [f"{problem.tensor}: {problem.explanation}." for problem in of_engine]
        return []
    has_roles = all(subject.model.weights[name].role for name in held)  # The engine's names follow from them.
    return of_engine if has_roles and not subject.family.transformers else own


def _plain_for_unknown_reasons(subject: Subject, engine: bool) -> set[str]:
    """In transformers' models, loaders match a list against names of their own, and leave some modules plain anyway."""
    if not subject.family.streamed:
        return set()
    judged = quantized_modules.is_named_as_published if engine else _is_head_named_as_published
    plain = (weight for weight in subject.weights if weight.name not in subject.reader.quantized)
    return {weight.name for weight in plain if not judged(subject.binding, weight)}


def _is_head_named_as_published(binding: Binding, weight: Weight) -> bool:
    """A wrapper may publish it within its language model, while the module is the wrapper's own."""
    from weightsmith.reference.streaming.network import StreamedModel  # It imports transformers.

    assert isinstance(binding.model, StreamedModel)
    return weight.role == HEAD_ROLE and weight.name in binding.model.network.sources
