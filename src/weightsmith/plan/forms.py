"""The two ways to choose among a rule's alternative forms: by name, or by the tensors present."""

from collections.abc import Callable, Mapping, Sequence

from weightsmith.plan.codecs.catalogue import Codec
from weightsmith.plan.expansion import Alternatives, ChooseForm, Expansion
from weightsmith.plan.nodes import Node


def prefer(wanted: Callable[[str], Sequence[str]]) -> ChooseForm:
    """Chooses the form that `wanted(first target)` names, else the default."""

    def choose(key: str, alternatives: Alternatives) -> tuple[str, Expansion]:
        default, names = next(alternatives), wanted(key)
        if not names or default[0] in names:
            return default
        return next((form for form in alternatives if form[0] in names), default)

    return choose


def best_fit(tensors: Mapping[str, Node], codecs: Sequence[Codec]) -> ChooseForm:
    """Chooses the first form whose tensors are all there in their shapes; failing that, the nearest, to report on."""

    def choose(key: str, alternatives: Alternatives) -> tuple[str, Expansion]:
        scored = []
        for form in alternatives:
            wanted = present = fitting = 0
            for mapping in form[1].mappings:
                for part in mapping.sources:
                    found = [tensors[name].shape == part.shape for name in part.names if name in tensors]
                    for codec in codecs:  # Codes may be stored under another name.
                        found += [True for name in part.names if name not in tensors and codec.holds(name, tensors)]
                    wanted += len(found) if mapping.optional else len(part.names)
                    present, fitting = present + len(found), fitting + sum(found)
            if fitting == wanted:
                return form
            scored.append(((present, fitting), form))
        return max(scored, key=lambda entry: entry[0])[1]

    return choose
