"""The two ways to choose among a rule's alternative forms: by name, or by the tensors present."""

from collections.abc import Callable, Mapping, Sequence

from weightsmith.plan.expansion import Candidates, ChooseForm, Expansion
from weightsmith.plan.nodes import Node
from weightsmith.plan.quantized import sibling


def prefer(wanted: Callable[[str], Sequence[str]]) -> ChooseForm:
    """Chooses the form that `wanted(first target)` names, else the default."""

    def choose(key: str, candidates: Candidates) -> tuple[str, Expansion]:
        default, names = next(candidates), wanted(key)
        if not names or default[0] in names:
            return default
        return next((candidate for candidate in candidates if candidate[0] in names), default)

    return choose


def best_fit(tensors: Mapping[str, Node], quantized: bool) -> ChooseForm:
    """Chooses the first form whose tensors are all there in their shapes; failing that, the nearest, to report on."""

    def choose(key: str, candidates: Candidates) -> tuple[str, Expansion]:
        scored = []
        for candidate in candidates:
            wanted = present = fitting = 0
            for mapping in candidate[1].mappings:
                for part in mapping.sources:
                    found = [tensors[name].shape == part.shape for name in part.names if name in tensors]
                    if quantized:
                        found += [True for name in part.names if sibling(name, "weight_packed") in tensors]
                    wanted += len(found) if mapping.optional else len(part.names)
                    present, fitting = present + len(found), fitting + sum(found)
            if fitting == wanted:
                return candidate
            scored.append(((present, fitting), candidate))
        return max(scored, key=lambda entry: entry[0])[1]

    return choose
