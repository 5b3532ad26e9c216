"""Evaluates one `from` rule in its scope, giving a Mapping."""

from collections.abc import Sequence

from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import FLOATS, parse_dtype
from weightsmith.plan import ops
from weightsmith.plan.mapping import Mapping, Part
from weightsmith.plan.rearrange import Pattern, flat
from weightsmith.plan.sharding import FirstRank, Shard, ShardPart
from weightsmith.recipe import schema
from weightsmith.recipe.expressions import FAILURES, parse
from weightsmith.recipe.limits import MAX_RANGE
from weightsmith.recipe.scope import Scope, template_pieces
from weightsmith.support.errors import InputError


class MoveReader:
    """`prefixes` are those of the source and the target names; `model` is the dtype that `model` stands for."""

    def __init__(self, scope: Scope, where: str, prefixes: tuple[str, str], model: str) -> None:
        self.scope, self.where, self.prefixes, self.model = scope, where, prefixes, model

    def count(self, index: dict[str, schema.Size] | None) -> int:
        """How many tensors a `stack` or `unstack` stands for."""
        count = self.scope.size(next(iter(index.values())), self.where) if index else 1
        if count > MAX_RANGE:
            raise InputError(f"{self.where}: a stack of {count} is past the limit of {MAX_RANGE}")
        return count

    def dtype(self, text: str, allowed: tuple[str, ...] = FLOATS) -> str:
        try:
            return self.model if text == "model" else parse_dtype(text, allowed)
        except InputError as error:
            raise InputError(f"{self.where}: {error}, or model") from None

    def name(self, template: str, side: int) -> str:
        return self.prefixes[side] + self.scope.text(template, self.where)

    def mapping(self, move: schema.Move) -> Mapping:
        scope, where = self.scope, self.where
        specs = [move.shape or []] if isinstance(move.source, str) else move.source.values()
        sources, targets = self._all_names(move)
        pieces = move.target.values() if isinstance(move.target, dict) else [None] * len(targets)
        mapping = Mapping(
            where,
            tuple(map(self._source, sources, specs)),
            tuple(map(self._target, targets, pieces)),
            stacked=move.stack is not None,
            concat=move.concat or 0,
            ops=self._ops(move.ops),
            split=move.split,
            unstacked=move.unstack is not None,
            optional=move.optional,
            stored=self.dtype(stored) if (stored := scope.text(move.stored or "", where)) else None,
            init=move.init and (scope.number(move.init[0], where), scope.number(move.init[1], where)),
            affine=self._affine(move.affine),
        )
        try:
            parts = mapping.outline()
            shapes = [nodes[0].shape for nodes in mapping.forward(parts)]
            sized = (replace(part, shape=shape) for part, shape in zip(mapping.targets, shapes, strict=True))
            mapping = replace(mapping, targets=tuple(sized))
            if mapping.affine and not all(len(t.shape) > 1 and t.names[0].endswith(".weight") for t in mapping.targets):
                raise ValueError("`affine` is for matrices whose names end in .weight")
            if move.shard == "first":
                mapping = replace(mapping, shard=FirstRank())
            elif move.shard is not None:
                joined = [part.shape[mapping.concat] for part in parts] if len(parts) > 1 else []
                mapping = replace(mapping, shard=self._shard(move.shard, mapping, joined))
        except ValueError as error:
            raise InputError(f"{where}: {mapping.sources[0].names[0]}: {error}") from None
        return mapping

    def renamed(self, move: schema.Move, like: Mapping) -> Mapping:
        """`like`, which has this move's geometry, with the names of this scope."""
        sources, targets = self._all_names(move)
        return replace(
            like,
            sources=tuple([replace(part, names=names) for part, names in zip(like.sources, sources, strict=True)]),
            targets=tuple([replace(part, names=names) for part, names in zip(like.targets, targets, strict=True)]),
        )

    def _affine(self, expression: bool | int | str) -> bool | int:
        value = self.scope.value(expression, self.where)
        if not isinstance(value, int) or (not isinstance(value, bool) and value not in (4, 8)):
            raise self.scope.error(expression, self.where, f"expected true, false, 4 or 8, found {value!r:.60}")
        return value

    def _source(self, names: tuple[str, ...], spec: list[schema.Size] | schema.SourceSpec) -> Part:
        if isinstance(spec, list):
            return Part(names, self.scope.shape(spec, self.where))
        return Part(names, self.scope.shape(spec.shape, self.where), self._ops(spec.ops))

    def _target(self, names: tuple[str, ...], spec: schema.Size | schema.TargetSpec | None) -> Part:
        if isinstance(spec, schema.TargetSpec):
            return Part(names, (), self._ops(spec.ops), self.scope.size(spec.size, self.where))
        return Part(names, (), size=0 if spec is None else self.scope.size(spec, self.where))

    def _all_names(self, move: schema.Move) -> tuple[list[tuple[str, ...]], list[tuple[str, ...]]]:
        sources = [move.source] if isinstance(move.source, str) else move.source
        targets = [move.target] if isinstance(move.target, str) else move.target or sources
        return [self._names(n, 0, move.stack) for n in sources], [self._names(n, 1, move.unstack) for n in targets]

    def _names(self, template: str, side: int, index: dict[str, schema.Size] | None) -> tuple[str, ...]:
        if index is None:
            return (self.name(template, side),)
        (variable,), numbers = index, range(self.count(index))
        columns: list[Sequence[str]] = [[self.prefixes[side]] * len(numbers)]
        for place, piece in enumerate(template_pieces(template)):
            if place % 2 and piece == variable:
                columns.append([str(number) for number in numbers])
            elif place % 2 and self._reads(piece, variable):
                scopes = (self.scope.child(self.where, indices={variable: number}) for number in numbers)
                columns.append([str(scope.value(piece, self.where)) for scope in scopes])
            else:
                columns.append([str(self.scope.value(piece, self.where)) if place % 2 else piece] * len(numbers))
        return tuple(map("".join, zip(*columns, strict=True)))

    def _reads(self, expression: str, variable: str) -> bool:
        try:
            return variable in parse(expression)[1]
        except FAILURES as error:
            raise self.scope.error(expression, self.where, str(error)) from None

    def _ops(self, specs: schema.Ops) -> tuple[ops.Op, ...]:
        return tuple([ops.NegExp() if isinstance(spec, str) else self._op(spec) for spec in specs])

    def _op(self, spec: schema.OpSpec) -> ops.Op:
        scope, where = self.scope, self.where
        if spec.cast is not None:
            return ops.Cast(self.dtype(spec.cast), pins=spec.cast != "model")
        if spec.offset is not None:
            return ops.Offset(scope.number(spec.offset, where))
        if spec.scale is not None:
            return ops.Scale(scope.number(spec.scale, where))
        if spec.reorder is not None:
            return self._reorder(spec.reorder)
        if spec.pad is not None:
            return ops.Pad(scope.shape(spec.pad, where))
        if spec.trim is not None:
            return ops.Trim(scope.shape(spec.trim, where))
        text = spec.rearrange or spec.repeat or ""
        try:
            pattern = Pattern.parse(text)
        except ValueError as error:
            raise InputError(f"{where}: `{text}`: {error}") from None
        # A loop index is never a size, so that `i` stays free as an axis name.
        named = {n: n for n in flat(pattern.left + pattern.right) if n not in scope.indices and scope.optional(n)}
        sizes = {name: scope.size(size, where) for name, size in {**named, **spec.sizes}.items()}
        return (ops.Repeat if spec.repeat else ops.Rearrange)(pattern, sizes)

    def _reorder(self, spec: schema.ReorderSpec) -> ops.Reorder:
        scope, where = self.scope, self.where
        parts = tuple(scope.size(size, where) for size in scope.sequence(spec.parts, where))
        places = spec.order if isinstance(spec.order, list) else scope.sequence(spec.order, where)
        listed = [place if isinstance(place, int) else scope.index(place, len(parts), where) for place in places]
        groups = self.count({"groups": spec.groups})
        order = tuple(group * len(parts) + part for part in listed for group in range(groups))
        return ops.Reorder(spec.axis, parts * groups, order)

    def _shard(self, spec: int | schema.ShardSpec, mapping: Mapping, joined: list[int]) -> Shard:
        """`joined` has the sizes of the concatenated parts, which are cut one by one unless told otherwise."""
        axis = spec if isinstance(spec, int) else spec.axis
        totals = {target.shape[axis : axis + 1] for target in mapping.targets}
        if len(totals) > 1 or () in totals:
            raise ValueError(f"`shard` needs an axis {axis} of one size in every target")
        ((total,),) = totals
        reordered = any(isinstance(op, ops.Rearrange | ops.Reorder) for op in mapping.ops) or mapping.unstacked
        if joined and reordered and isinstance(spec, int):
            raise ValueError("the joined parts have moved, so `shard` needs `parts` with their sizes")
        sizes = joined if joined and axis == mapping.concat and not reordered else [total]
        specs = [schema.ShardPartSpec()] * len(sizes) if isinstance(spec, int) else spec.parts
        parts = []
        for place, part in enumerate(specs):
            if part.size is None and len(specs) != len(sizes):
                raise ValueError(f"`shard` lists {len(specs)} parts where {len(sizes)} are joined; give their sizes")
            size = sizes[place] if part.size is None else self.scope.size(part.size, self.where)
            units = size if part.units is None else self.scope.size(part.units, self.where)
            if size % units:
                raise ValueError(f"a `shard` part of {size} is not made of {units} equal units")
            parts.append(ShardPart(size, units, self.scope.holds(part.replicate, self.where)))
        if sum(part.size for part in parts) != total:
            raise ValueError(f"`shard` parts of {[part.size for part in parts]} do not make up {total}")
        return Shard(axis, tuple(parts))
