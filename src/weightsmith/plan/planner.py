"""Makes a Plan from a recipe and a checkpoint's headers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from collections.abc import Mapping as Table
from typing import Any

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME
from weightsmith.checkpoint.prefixes import align_names
from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.plan.advice import explain_misfit, vocabulary_warnings
from weightsmith.plan.dequantize import dequantize
from weightsmith.plan.directions import Backwards, Direction, Forwards
from weightsmith.plan.expansion import Dropping, Expansion, expand, recipe_scope, root_scope
from weightsmith.plan.feasibility import check_growth, check_rank_count
from weightsmith.plan.forms import best_fit, prefer
from weightsmith.plan.model import Assertion, Options, Output, Plan
from weightsmith.plan.nodes import Node, Source
from weightsmith.plan.outconfig import edited_config
from weightsmith.plan.problems import Claims
from weightsmith.plan.quantized import QuantizedMappings
from weightsmith.recipe.loading import Recipe
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary


def make_plan(checkpoint: Checkpoint, recipe: Recipe, options: Options) -> Plan:
    """Raises one InputError with every problem found. The recipe runs backwards if its `to` is the source's layout."""
    planner = _Planner(checkpoint, recipe, options)
    if planner.claims.failed and not planner.backwards:
        aligned = align_names(checkpoint, planner.claims.claimed)
        if aligned.tensors.keys() != checkpoint.tensors.keys():
            planner = _Planner(aligned, recipe, options)
    return planner.plan()


def commonest_dtype(tensors: Iterable[Node]) -> str:
    """The model's dtype. Headers decide it, since a config often disagrees."""
    elements: Counter[str] = Counter()
    for node in tensors:
        if node.dtype in FLOATS:
            elements[node.dtype] += math.prod(node.shape)
    return max(sorted(elements), key=elements.__getitem__, default="F32")


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, value in dict.fromkeys(pairs):
        groups[key].append(value)
    return dict(groups)


class _Planner:
    def __init__(self, checkpoint: Checkpoint, recipe: Recipe, options: Options) -> None:
        self.checkpoint, self.recipe, self.options = checkpoint, recipe, options
        self.config, self.manifest = checkpoint.optional_config, checkpoint.manifest
        self.backwards = options.source_layout == recipe.spec.target
        self.same_layout = options.source_layout == options.target_layout
        if self.manifest and self.manifest.source.layout != options.target_layout:
            self.manifest = None  # It tells of a conversion that this one does not undo.
        ranks: list[Table[str, Node]] = [{n: Source(t) for n, t in rank.items()} for rank in checkpoint.ranks]
        files = {name: tensor.store.path.rpartition("/")[2] for name, tensor in checkpoint.tensors.items()}
        self.claims = Claims(ranks, files)
        self.stored_dtype = commonest_dtype(v for n, v in ranks[0].items() if not n.endswith(("_scale", "_scale_inv")))
        self.model_dtype = options.dtype or self.stored_dtype
        self.quantization = read_quantization(self.config) if self.config else None
        if options.dequantize and not self.quantization:
            raise InputError(f"{checkpoint.location}: --dequantize needs a quantization_config; the config has none")
        # The quantisation whose codes and scales pass through the rules, unless they are decoded first.
        fused = self.backwards and recipe.spec.files == "ranks"  # Then only the rules can part the scales again.
        self.moving = None if options.dequantize and not fused else self.quantization
        if self.quantization and not self.moving:
            ranks[0] = dequantize(ranks[0], self.quantization, self.model_dtype, self.claims.report)
        self.ranks = len(ranks) if self.backwards else options.ranks
        choose = prefer(self._recorded_forms) if self.backwards else best_fit(ranks[0], bool(self.moving))
        self.expansion = expand(recipe, self._scope(self.ranks), self.model_dtype, choose)
        if self.moving:
            self._follow_quantization()
        self._check_ranks()
        self.direction = self._build()
        side = "to" if self.backwards else "from"
        self.dropped = self.claims.drop_rest([drop for drop in self.expansion.drops if drop.spec.side == side])
        for name, drop in self.dropped.items():
            self._assert_equal(name, drop)

    def _scope(self, ranks: int) -> Scope:
        return root_scope(self.config, self.model_dtype, ranks, self.moving.method if self.moving else "")

    def _recorded_forms(self, key: str) -> Sequence[str]:
        return self.manifest.forms.get(key, ()) if self.manifest else ()

    def _follow_quantization(self) -> None:
        assert self.moving is not None
        tensors, expansion = self.claims.ranks[0], self.expansion
        result = QuantizedMappings(
            self.moving, self.recipe.spec.quantized, tensors, self.backwards, self._recorded_forms
        )
        refused = []
        for mapping in expansion.mappings:
            try:
                result.add(mapping)
            except ValueError as error:
                refused.append(mapping)
                self.claims.report("cannot be written", f"{mapping.targets[0].names[0]} ({mapping.where}): {error}")
        if refused:
            raise self.claims.error(f"{self.checkpoint.location}: its quantised weights cannot be converted:", ())
        if not result.found_any and not any(node.dtype.startswith("F8") for node in tensors.values()):
            self.claims.report("stale config", "it has a quantization_config, but no weight is quantised; remove it")
        expansion.mappings = result.mappings
        expansion.extend(Expansion(fills=result.fills, forms=result.forms, warnings=result.warnings))

    def _check_ranks(self) -> None:
        location, stored = self.checkpoint.location, len(self.checkpoint.ranks)
        if stored > 1 and not self.backwards:
            raise InputError(
                f"{location}: holds {stored} ranks, which the {self.options.source_layout} layout never has"
            )
        if self.options.ranks > 1 and (self.backwards or self.same_layout or self.recipe.spec.files != "ranks"):
            raise InputError(f"--tp: the {self.options.target_layout} layout is not split over ranks")
        if self.ranks > 1:
            check_rank_count(location, self.recipe, self.expansion.mappings, self._scope, self.ranks)

    def _build(self) -> Direction:
        direction: Direction = Forwards(self.claims, self.options, self.model_dtype)
        if self.backwards:
            recorded = self.manifest.source_dtypes if self.manifest else None
            direction = Backwards(self.claims, self.options, self.model_dtype, recorded)
        for mapping in self.expansion.mappings:
            try:
                direction.add(mapping)
            except ValueError as error:
                self.claims.report("cannot be written", f"{mapping.targets[0].names[0]} ({mapping.where}): {error}")
        for filled in self.expansion.fills:
            direction.fill(filled)
        for drop in self.expansion.drops:
            if self.backwards and drop.spec.restore and (twin := direction.outputs.get(drop.equals or "")):
                direction.write(drop.pattern.text, drop.where, twin.whole)
        return direction

    def _assert_equal(self, name: str, drop: Dropping) -> None:
        tensors = self.claims.ranks[0]
        if drop.equals is None or name not in tensors:
            return
        if drop.equals not in tensors:
            self.claims.missing.setdefault(drop.equals, f"which {name} must equal ({drop.where})")
            return
        message = (
            f"{name} differs from {drop.equals}, but would be dropped because {drop.spec.why} ({drop.where}). "
            f"Which is meant? Change the config to keep both, or remove {name} from the checkpoint."
        )
        if tensors[name].shape != tensors[drop.equals].shape:
            self.claims.report("misshapen", message)
        self.direction.assertions.append(Assertion(tensors[name], tensors[drop.equals], message))

    def _outputs(self) -> list[Output]:
        """The direction's outputs, but where `--dequantize` comes after it or instead of it."""
        outputs, nodes = self.direction.outputs, self.claims.ranks[0]
        if self.same_layout:
            kept = {name for m in self.expansion.mappings if m.stored for part in m.sources for name in part.names}
            self.direction.narrowed.clear()
            nodes = {name: self.direction.requested(name, node, name in kept) for name, node in nodes.items()}
            outputs = {}
        elif self.options.dequantize and self.moving:
            nodes = {name: output.whole for name, output in outputs.items()}
            nodes = dequantize(nodes, self.moving, self.model_dtype, self.claims.report)
        else:
            return list(outputs.values())
        return [Output(n, outputs[n].rule if n in outputs else "--dequantize", v, (v,)) for n, v in nodes.items()]

    def plan(self) -> Plan:
        checkpoint, options, direction = self.checkpoint, self.options, self.direction
        outputs = self._outputs()
        if not outputs and not self.claims.failed:
            self.claims.report("empty", "the recipe writes no tensor for this config")
        if self.claims.failed:
            sides = [m.sources if self.backwards else m.targets for m in self.expansion.mappings]
            written = {name for parts in sides for part in parts for name in part.names}
            written.update(filled.name for filled in self.expansion.fills)
            heading = f"{checkpoint.location} does not fit {self.recipe.name} ({options.source_layout} layout):"
            raise self.claims.error(heading, explain_misfit(checkpoint, self.claims, written, options.target_layout))
        check_growth(checkpoint, outputs)
        converted = not self.same_layout
        return Plan(
            recipe=self.recipe,
            options=options,
            backwards=self.backwards,
            rank_files=converted and not self.backwards and self.recipe.spec.files == "ranks",
            input_count=len(checkpoint.tensors),
            outputs=tuple(outputs),
            assertions=tuple(direction.assertions if converted else ()),
            dropped=_grouped((drop.spec.why, name) for name, drop in self.dropped.items() if converted),
            not_restored=self._not_restored(),
            forms=_grouped(self.expansion.forms if converted and not self.backwards else ()),
            source_dtypes=direction.source_dtypes if converted else {},
            dequantized=self.model_dtype if options.dequantize else None,
            config=self._config(),
            notes=(*checkpoint.notes, *self._notes()),
            warnings=tuple(dict.fromkeys(self._warnings())),
        )

    def _not_restored(self) -> dict[str, list[str]]:
        if not self.backwards:
            return {}
        left_out = [(drop.spec.why, drop.pattern.text) for drop in self.expansion.drops if drop.spec.side == "from"]
        if self.manifest:
            left_out = [(why, name) for why, names in self.manifest.dropped.items() for name in names]
        left_out = [(why, name) for why, name in left_out if name not in self.direction.outputs]
        return _grouped(left_out)

    def _config(self) -> dict[str, Any] | None:
        if self.config is None:
            return None
        scope, where = recipe_scope(self.recipe, self._scope(1)), self.recipe.document.at("reverse_config")
        edits = self.recipe.spec.reverse_config if self.backwards else {}
        changes = {key: scope.value(new, where) for key, new in edits.items() if self.config.values.get(key)}
        changes = {key: list(new) if isinstance(new, range) else new for key, new in changes.items()}
        dtype = self.model_dtype if self.options.dequantize else self.options.dtype
        return edited_config(self.config, dtype, self.options.dequantize, changes)

    def _notes(self) -> Iterable[str]:
        stated = self.config.values.get("dtype") if self.config else None
        if stated not in (None, "auto", LONG_NAME[self.stored_dtype]):
            yield f"the config says {stated}, but the weights are {LONG_NAME[self.stored_dtype]}; the headers decide"
        if widened := self.direction.widened:
            yield f"widened, as their parts differ in dtype: {summary(widened)}"
        if narrowed := self.direction.narrowed:
            yield f"the cast to {LONG_NAME[self.model_dtype]} is lossy for {len(narrowed)} tensors: {summary(narrowed)}"
        if self.options.dequantize:
            yield f"dequantised in float32 and stored as {LONG_NAME[self.model_dtype]}"

    def _warnings(self) -> Iterable[str]:
        yield from vocabulary_warnings(self.checkpoint)
        yield from self.direction.warnings
        if self.manifest and self.manifest.recipe.digest != self.recipe.digest and not self.same_layout:
            yield f"{self.recipe.name} is not the same as {self.manifest.recipe.name} was when it wrote this folder"
        weights = {name: node for name, node in self.claims.ranks[0].items() if name.endswith("weight")}
        if integers := [name for name, node in weights.items() if node.dtype[0] in "IU"]:
            yield f"these weights hold integers, and are moved as they are: {summary(integers)}"
        if self.backwards and self.recipe.spec.partial:
            yield f"the {self.recipe.spec.target} layout holds only a part of the model, so the result will not load"
        if not self.backwards and not self.same_layout:
            yield from self.expansion.warnings
