"""Unrolls a recipe for one config: loops, conditions, includes and the choice between forms."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from collections.abc import Mapping as ByName

from msgspec import Struct, field
from msgspec.structs import replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.checkpoint.quantization import stated_method
from weightsmith.checkpoint.ranks import SINGLE, Parallelism
from weightsmith.checkpoint.writers.catalogue import GGUF_FILES, MLX_FILES
from weightsmith.plan.keys import Keyed, evaluate_keys
from weightsmith.plan.mapping import Filled, Mapping
from weightsmith.plan.moves import MoveReader
from weightsmith.plan.ops import holds_constant
from weightsmith.plan.outconfig import StatedKey, level_of
from weightsmith.plan.placement import Placement
from weightsmith.plan.repetition import Geometries, Turn, Turns
from weightsmith.recipe import schema
from weightsmith.recipe.limits import MAX_TENSORS
from weightsmith.recipe.loading import Recipe, Rule
from weightsmith.recipe.patterns import NamePattern, compile_pattern
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError

BUILTINS = (
    *("ranks", "quantization", "model_dtype"),
    *("stages", "expert_parallel", "redundant_experts", "quantized_experts", "trainer_settings"),
)
"""What `root_scope` defines. They hide config keys of the same names."""


class Dropping(Struct, frozen=True):
    where: str
    pattern: NamePattern
    spec: schema.Drop
    scope: Scope
    equals: str | None

    def matches(self, name: str) -> bool:
        indices = self.pattern.match(name)
        if indices is None or self.spec.where is None:
            return indices is not None
        return self.scope.child(self.where, indices=indices).holds(self.spec.where, self.where)


class Expansion(Struct):
    """Everything that a recipe says about one config."""

    mappings: list[Mapping] = field(default_factory=list)
    fills: list[Filled] = field(default_factory=list)
    drops: list[Dropping] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    serve_options: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    forms: list[tuple[str, str]] = field(default_factory=list)
    """(the first tensor that a form writes, the form's name)."""
    keys: list[Keyed] = field(default_factory=list)
    stated: list[StatedKey] = field(default_factory=list)

    def extend(self, other: "Expansion") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).extend(getattr(other, name))


Alternatives = Iterator[tuple[str, Expansion]]
ChooseForm = Callable[[str, Alternatives], tuple[str, Expansion]]
"""Picks among a `forms` rule's expansions, which are made as it asks for them. Given the first target's name."""


def root_scope(
    recipe: Recipe,
    config: Config | None,
    model_dtype: str,
    split: Parallelism = SINGLE,
    plain_experts: bool = False,
    backwards: bool = False,
    trainer_settings: ByName[str, bool | int] | None = None,
) -> Scope:
    """A quantised model's experts count as quantised, unless its tensors have shown them to be `plain_experts`."""
    quantization = stated_method(config)
    builtins = {"ranks": split.tp, "quantization": quantization, "model_dtype": LONG_NAME[model_dtype]}
    if recipe.spec.format > 1:  # In format 1 these names were free for a config to use.
        builtins |= {"stages": split.pp, "expert_parallel": split.ep, "redundant_experts": split.redundant_experts}
        builtins["quantized_experts"] = bool(quantization) and not plain_experts
        builtins["trainer_settings"] = dict(trainer_settings or {})
    if recipe.spec.files in (GGUF_FILES, MLX_FILES):  # Other recipes came before this name, and are free to use it.
        builtins["backwards"] = backwards
    return Scope(config, builtins)


def recipe_scope(recipe: Recipe, root: Scope) -> Scope:
    return root.child(recipe.document.at("let"), let=recipe.spec.let, defaults=recipe.spec.defaults)


def expand(recipe: Recipe, root: Scope, model_dtype: str, choose: ChooseForm) -> Expansion:
    """Raises InputError for a faulty recipe, and for a config that one of its `require` rules refuses."""
    found = Expansion()
    expander = _Expander(model_dtype, choose, stages=root.given.get("stages", 1))
    try:
        expander.rules(recipe.rules, recipe_scope(recipe, root), _Context(found))
    except InputError:
        if not found.refusals:  # A refusal is the cause, and a later error only its effect.
            raise
    if found.refusals:
        raise InputError(*dict.fromkeys(found.refusals))
    return found


class _Context(Struct, frozen=True, gc=False):
    """What the enclosing rules have set."""

    found: Expansion
    prefixes: tuple[str, str] = ("", "")
    repeats: int = 1
    """How often the enclosing loops run a rule; it lets a huge plan be refused before it is made."""
    stages: tuple[int, ...] = ()
    """One for all targets, or one for each copy; none for every stage."""
    experts: int | None = None


class _Expander:
    def __init__(self, model_dtype: str, choose: ChooseForm, stages: int) -> None:
        self.model_dtype, self.choose, self.stages = model_dtype, choose, stages
        self.geometries = Geometries()
        self.tensors = 0

    def rules(self, rules: Sequence[Rule], scope: Scope, context: _Context) -> None:
        for rule in rules:
            spec, where = rule.spec, rule.where
            defaults = spec.defaults if isinstance(spec, schema.Group) else None
            if not spec.each:
                inner = scope.child(where, let=spec.let, defaults=defaults) if spec.let or defaults else scope
                self._instance(rule, inner, context)
                continue
            ranges = [scope.sequence(listed, where) for listed in spec.each.values()]
            looped = replace(context, repeats=context.repeats * math.prod(map(len, ranges)))
            _check_count(looped.repeats * ((rule.size + 2) // 3), where)  # About a third of all rules move a tensor.
            loop = Turns(rule) if rule.children else None
            for values in itertools.product(*ranges):
                indices = dict(zip(spec.each, values, strict=True))
                inner = scope.child(where, indices=indices, let=spec.let, defaults=defaults)
                self._instance(rule, inner, looped, loop)

    def _instance(self, rule: Rule, scope: Scope, context: _Context, loop: Turns | None = None) -> None:
        spec, where, found = rule.spec, rule.where, context.found
        if spec.when is not True and not scope.holds(spec.when, where):
            return
        if spec.under or spec.place:
            context = self._entered(spec, scope, where, context)
        match spec:
            case schema.Move():
                found.mappings.append(self._move(spec, self._reader(scope, where, context), context))
            case schema.Fill():
                found.fills.append(_filled(spec, self._reader(scope, where, context), context))
            case schema.KeyRule() | schema.StateRule():
                found.extend(_settings(spec, scope, where))
            case schema.Drop():
                found.drops += _droppings(spec, self._reader(scope, where, context))
            case schema.Require() if not scope.holds(spec.require, where):
                found.refusals.append(f"{where}: {scope.text(spec.why, where)}{scope.config_values(spec.require)}")
            case schema.Warn():
                found.warnings.append(scope.text(spec.warn, where))
                found.serve_options += [scope.text(spec.serve, where)] if spec.serve else []
            case schema.Forms():
                self._forms(rule, scope, context)
            case schema.Group() | schema.Include() if loop:
                self._turn(rule, scope, context, loop)
            case schema.Group() | schema.Include():
                self._inside(rule, scope, context)

    def _inside(self, rule: Rule, scope: Scope, context: _Context) -> None:
        if rule.piece and (rule.piece.let or rule.piece.defaults):
            scope = scope.child(rule.piece_where, let=rule.piece.let, defaults=rule.piece.defaults)
        self.rules(rule.children, scope, context)

    def _turn(self, rule: Rule, scope: Scope, context: _Context, loop: Turns) -> None:
        found, before = context.found, self.tensors
        key = loop.inputs(scope), replace(context, found=None, prefixes=None)
        if turn := loop.known.get(key):
            self.tensors += turn.tensors
            _check_count(self.tensors, rule.where)
            found.extend(Expansion(*turn.under(context.prefixes)))
            return
        own = Expansion()
        try:
            self._inside(rule, scope, replace(context, found=own))
        finally:
            found.extend(own)
        if own == Expansion(own.mappings, own.fills):  # Nothing else can be given another prefix.
            loop.known[key] = Turn(context.prefixes, own.mappings, own.fills, self.tensors - before)

    def _reader(self, scope: Scope, where: str, context: _Context) -> MoveReader:
        return MoveReader(scope, where, context.prefixes, self.model_dtype)

    def _entered(self, spec: schema.RuleSpec, scope: Scope, where: str, context: _Context) -> _Context:
        under, place, (outer_source, outer_target) = spec.under, spec.place, context.prefixes
        source, target = (under, under) if isinstance(under, str) else (under.source, under.target)
        prefixes = (
            outer_source + (source and scope.text(source, where) + "."),
            outer_target + (target and scope.text(target, where) + "."),
        )
        stages, experts = context.stages, context.experts
        if place and place.stage is not None and self.stages > 1:
            listed = place.stage if isinstance(place.stage, list) else [place.stage]
            everywhere = len(listed) == 1 and scope.value(listed[0], where) is None
            stages = () if everywhere else tuple(scope.index(stage, self.stages, where) for stage in listed)
        if place and place.experts is not None:
            experts = place.experts
        return _Context(context.found, prefixes, context.repeats, stages, experts)

    def _move(self, move: schema.Move, reader: MoveReader, context: _Context) -> Mapping:
        if move.stack or move.unstack:
            count = max(
                reader.count(index) * (1 if isinstance(names, str | None) else len(names))
                for index, names in ((move.stack, move.source), (move.unstack, move.target))
            )
            self.tensors += count
            _check_count(max(self.tensors, context.repeats * count), reader.where)
        mapping = self.geometries.mapping(move, reader)
        self.tensors += len(mapping.sources)
        _check_count(self.tensors, reader.where)
        return _placed(mapping, context) if context.stages or context.experts is not None else mapping

    def _forms(self, rule: Rule, scope: Scope, context: _Context) -> None:
        def expanded() -> Alternatives:
            for name, rules in rule.forms.items():
                inner = Expansion()
                try:
                    self.rules(rules, scope, replace(context, found=inner))
                except InputError:
                    context.found.refusals += inner.refusals  # One of them may be the cause.
                    raise
                yield name, inner

        alternatives = expanded()
        default = next(alternatives)
        key = default[1].mappings[0].targets[0].names[0] if default[1].mappings else ""
        name, chosen = self.choose(key, itertools.chain([default], alternatives))
        context.found.forms.append((key, name))
        context.found.extend(chosen)


def _placed(mapping: Mapping, context: _Context) -> Mapping:
    targets, axis = mapping.targets, context.experts
    if axis is not None and any(len(target.shape) <= axis for target in targets):
        raise InputError(f"{mapping.where}: `place` puts experts on axis {axis}, which {targets[0].names[0]} lacks")
    stages = context.stages * len(targets) if len(context.stages) == 1 else context.stages
    if len(stages) not in (0, len(targets)):
        raise InputError(f"{mapping.where}: `place` lists {len(stages)} stages for {len(targets)} targets")
    if stages:
        targets = tuple(replace(target, stage=stage) for target, stage in zip(targets, stages, strict=True))
    return replace(mapping, targets=targets, experts=axis)


def _filled(fill: schema.Fill, reader: MoveReader, context: _Context) -> Filled:
    scope, where = reader.scope, reader.where
    shape, dtype = scope.shape(fill.shape, where), reader.dtype(fill.dtype, tuple(ITEMSIZE))
    numbers = _listed_numbers(fill, shape, scope, where)
    value = max(numbers, key=abs) if numbers else scope.number(fill.fill, where)
    if fill.step and (not shape or context.experts is not None):
        raise InputError(f"{where}: `step` needs a `shape` to count along, which is whole on every rank")
    for extreme in (value, value + fill.step * (shape[-1] - 1)) if fill.step else (value,):
        if not holds_constant(dtype, extreme):
            raise InputError(f"{where}: {LONG_NAME[dtype]} cannot hold {extreme:g}; choose another dtype")
    if len(context.stages) > 1 or (context.experts is not None and context.experts >= len(shape)):
        raise InputError(f"{where}: `place` gives this constant several stages, or an axis of experts that it lacks")
    placement = Placement(None, context.stages[0] if context.stages else None, context.experts)
    return Filled(where, reader.name(fill.target, 1), value, shape, dtype, placement, fill.step, numbers)


def _listed_numbers(fill: schema.Fill, shape: tuple[int, ...], scope: Scope, where: str) -> tuple[float, ...]:
    """Empty unless the value is a list."""
    listed = scope.value(fill.fill, where)
    if not isinstance(listed, list):
        return ()
    if shape != (len(listed),) or fill.step or any(type(number) not in (int, float) for number in listed):
        raise scope.error(fill.fill, where, f"expected numbers of the shape {list(shape)}, found {listed!r:.60}")
    return tuple(scope.number(number, where) for number in listed)


def _settings(rule: schema.KeyRule | schema.StateRule, scope: Scope, where: str) -> Expansion:
    if isinstance(rule, schema.StateRule):
        return Expansion(stated=list(_stated(rule, scope, where)))
    return Expansion(keys=list(evaluate_keys(rule, scope, where)))


def _stated(rule: schema.StateRule, scope: Scope, where: str) -> Iterator[StatedKey]:
    level = level_of(scope.config.raw if scope.config else {}, rule.outer)
    for key, expression in rule.state.items():
        if level.get(key) is None and ((value := scope.value(expression, where)) is not None or key not in level):
            if not isinstance(value, bool | int | float | str | list | dict | None):
                raise scope.error(expression, where, f"a config cannot hold {value!r:.60}")
            yield StatedKey(key, value, rule.outer, rule.replace)


def _droppings(drop: schema.Drop, reader: MoveReader) -> Iterator[Dropping]:
    scope, where, side = reader.scope, reader.where, int(drop.side == "to")
    equals = drop.equals and reader.name(drop.equals, side)
    for text in [drop.drop] if isinstance(drop.drop, str) else drop.drop:
        pattern = compile_pattern(reader.prefixes[side] + text, scope, where, capture=drop.where is not None)
        yield Dropping(where, pattern, drop, scope, equals)


def _check_count(count: int, where: str) -> None:
    if count > MAX_TENSORS:
        raise InputError(f"{where}: this would describe more than the limit of {MAX_TENSORS} tensors")
