"""What running a recipe takes in either direction: unrolling it, claiming inputs, writing outputs, and dropping."""

from collections.abc import Iterable, Sequence
from collections.abc import Mapping as ByName
from functools import cached_property

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.plan.advice import explain_misfit
from weightsmith.plan.codecs.catalogue import codecs_for, follow_codes
from weightsmith.plan.codecs.following import Following
from weightsmith.plan.expansion import ChooseForm, Dropping, Expansion, expand, root_scope
from weightsmith.plan.feasibility import check_parallelism
from weightsmith.plan.mapping import Mapping, Part
from weightsmith.plan.model import Assertion, Leg
from weightsmith.plan.nodes import Constant, Node
from weightsmith.plan.ops import cast
from weightsmith.plan.problems import Claims, MisfitError
from weightsmith.plan.stages.flow import Flow, Planning, Traits
from weightsmith.recipe.scope import Scope
from weightsmith.support.folding import summary


class RuleRun:
    """One leg over one flow. Problems gather in `claims`, and `finish` reports them together."""

    def __init__(self, leg: Leg, flow: Flow, planning: Planning) -> None:
        self.leg, self.flow, self.planning, self.account = leg, flow, planning, planning.account
        self.manifest = planning.manifest_undone_by(leg)
        self.quantization = read_quantization(flow.config) if flow.config else None
        self.codecs = codecs_for(self.quantization)
        self.claims = Claims(flow.ranks, planning.checkpoint.tensors)
        self.tensors: dict[str, Node] = {}
        self.traits: dict[str, Traits] = {}
        self._widened: list[str] = []
        self._plain_experts = False

    def scope(self, split: Parallelism) -> Scope:
        config, dtype = self.flow.config, self.planning.model_dtype
        trained = self.planning.checkpoint.trainer_settings if self.leg is self.planning.route.legs[0] else None
        return root_scope(self.leg.recipe, config, dtype, split, self._plain_experts, self.leg.backwards, trained)

    def recorded_forms(self, key: str) -> Sequence[str]:
        return self.manifest.forms.get(key, ()) if self.manifest else ()

    def expand(self, split: Parallelism, choose: ChooseForm) -> Expansion:
        """Quantised weights come back as the mappings of their codes and scales."""
        expansion = expand(self.leg.recipe, self.scope(split), self.planning.model_dtype, choose)
        if not self.quantization:
            return expansion
        tensors, spec = self.flow.tensors, self.leg.recipe.spec.quantized
        following = Following(spec, self.quantization.method, split, tensors, self.leg.backwards, self.recorded_forms)
        for mapping in expansion.mappings:
            try:
                follow_codes(mapping, self.codecs, following)
            except ValueError as error:
                self.cannot_write(mapping, error)
        if self.claims.failed:
            raise self.claims.error(f"{self._location}: its quantised weights cannot be converted:", ())
        followed = following.found.mappings
        if not self._plain_experts and any(m.experts is not None and not m.quantized for m in followed):
            self._plain_experts = True  # The rules may ask.
            return self.expand(split, choose)
        if not any(m.quantized for m in followed) and not any(n.dtype.startswith("F8") for n in tensors.values()):
            self.claims.report("stale config", "it has a quantization_config, but no weight is quantised; remove it")
        expansion.mappings = []
        expansion.extend(following.found)
        return expansion

    def check_parallelism(self, expansion: Expansion, split: Parallelism) -> None:
        check_parallelism(self._location, self.leg.recipe, expansion, self.scope, split)

    def is_absent(self, mapping: Mapping, parts: Sequence[Part]) -> bool:
        return mapping.optional and not any(name in self.flow.tensors for part in parts for name in part.names)

    def one_dtype(self, name: str, groups: Sequence[Sequence[Node]]) -> Sequence[Sequence[Node]]:
        """Tensors that become one must share a dtype; widening to it loses nothing."""
        dtypes = {node.dtype for nodes in groups for node in nodes}
        if len(dtypes) == 1:
            return groups
        self._widened.append(name)
        return [[cast(node, "F64" if "F64" in dtypes else "F32") for node in nodes] for nodes in groups]

    def write(self, name: str, node: Node, traits: Traits) -> None:
        if name in self.tensors:
            self.claims.report("written twice", f"{name}: by {self.traits[name].rule} and by {traits.rule}")
        elif name == "__metadata__":
            self.claims.report("reserved name", f"{name}: safetensors keeps it for itself ({traits.rule})")
        self.tensors[name], self.traits[name] = node, traits

    def cannot_write(self, mapping: Mapping, error: ValueError) -> None:
        self.claims.report("cannot be written", f"{mapping.targets[0].names[0]} ({mapping.where}): {error}")

    def finish(self, expansion: Expansion, config: Config | None) -> Flow:
        side = "to" if self.leg.backwards else "from"
        for name, drop in self.claims.drop_rest([drop for drop in expansion.drops if drop.spec.side == side]).items():
            self.account.dropped.setdefault(drop.spec.why, []).append(name)
            self._assert_equal(name, drop)
            self._assert_zero(name, drop)
        if empty := self.claims.drop_empty():
            self.account.dropped.setdefault("it holds no values", []).extend(empty)
        if not self.tensors and not self.claims.failed:
            self.claims.report("empty", "the recipe writes no tensor for this config")
        if self.claims.failed:
            raise self._misfit(expansion)
        if self._widened:
            self.account.notes.append(f"widened, as their parts differ in dtype: {summary(self._widened)}")
        recipe, recorded = self.leg.recipe, self.manifest and self.manifest.recipe
        # A bundled recipe may be rewritten, but what its layout means never changes.
        if recorded and recorded.digest != recipe.digest and not recipe.bundled:
            self.account.warnings.append(
                f"{recipe.name} is not the same as {recorded.name} was when it wrote this folder"
            )
        return Flow.of(self.tensors, config, self.traits)

    @cached_property
    def _location(self) -> str:
        return self.planning.checkpoint.location

    def _assert_equal(self, name: str, drop: Dropping) -> None:
        tensors = self.flow.tensors
        if drop.equals is None:
            return
        if drop.equals not in tensors:
            self.claims.missing.setdefault(drop.equals, f"which {name} must equal ({drop.where})")
            return
        message = (
            f"{name} differs from {drop.equals}, but would be dropped because {drop.spec.why} ({drop.where}). "
            f"Which is meant? Change the config to keep both (a key that it lacks has the model's default), "
            f"or remove {name} from the checkpoint."
        )
        if tensors[name].shape != tensors[drop.equals].shape:
            self.claims.report("misshapen", message)
        self.account.assertions.append(Assertion(tensors[name], tensors[drop.equals], name, message))

    def _assert_zero(self, name: str, drop: Dropping) -> None:
        if drop.spec.zero:
            node = self.flow.tensors[name]
            message = (
                f"{name} is not zero, but {drop.spec.why} ({drop.where}). Dropping it would change the model's "
                "outputs, so convert to an architecture that holds it."
            )
            self.account.assertions.append(Assertion(node, Constant(0, node.shape, node.dtype), name, message))

    def _misfit(self, expansion: Expansion) -> MisfitError:
        leg = self.leg
        sides = [mapping.sources if leg.backwards else mapping.targets for mapping in expansion.mappings]
        written = {name for parts in sides for part in parts for name in part.names}
        written.update(filled.name for filled in expansion.fills)
        advice = explain_misfit(self.planning.checkpoint, self.claims, written, leg.end)
        error = self.claims.error(f"{self._location} does not fit {leg.recipe.name} ({leg.start} layout):", advice)
        return MisfitError(str(error), leg, list(self.claims.claimed))


def grouped(pairs: Iterable[tuple[str, str]]) -> ByName[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, value in dict.fromkeys(pairs):
        groups.setdefault(key, []).append(value)
    return groups
