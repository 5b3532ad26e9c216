"""Builds a plan's outputs from mappings and input tensors, forwards or backwards."""

from collections.abc import Mapping as Table
from collections.abc import Sequence
from functools import partial

from weightsmith.checkpoint.dtypes import FLOATS, ITEMSIZE
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.mapping import Filled, Mapping, Part
from weightsmith.plan.model import Assertion, Options, Output
from weightsmith.plan.nodes import Constant, Node, moved
from weightsmith.plan.ops import Trim, cast
from weightsmith.plan.problems import Claims
from weightsmith.plan.sharding import Shard


class Direction:
    def __init__(self, claims: Claims, options: Options, model_dtype: str) -> None:
        self.claims, self.options, self.model_dtype = claims, options, model_dtype
        self.outputs: dict[str, Output] = {}
        self.assertions: list[Assertion] = []
        self.source_dtypes: dict[str, str] = {}
        self.widened: list[str] = []
        self.narrowed: list[str] = []
        self.warnings: list[str] = []

    def add(self, mapping: Mapping) -> None:
        raise NotImplementedError

    def fill(self, filled: Filled) -> None:
        raise NotImplementedError

    def write(self, name: str, where: str, node: Node, shard: Shard | None = None) -> None:
        if name in self.outputs:
            self.claims.report("written twice", f"{name}: by {self.outputs[name].rule} and by {where}")
        elif name == "__metadata__":
            self.claims.report("reserved name", f"{name}: safetensors keeps it for itself ({where})")
        ranks = self.options.ranks
        nodes = tuple(shard.cut(node, rank, ranks) for rank in range(ranks)) if shard and ranks > 1 else (node,) * ranks
        self.outputs[name] = Output(name, where, node, nodes)

    def requested(self, name: str, node: Node, pinned: bool) -> Node:
        """`node` in the dtype that `--dtype` asks for."""
        dtype = self.options.dtype
        if dtype is None or pinned or node.dtype not in FLOATS or node.dtype == dtype:
            return node
        if ITEMSIZE[dtype] <= ITEMSIZE[node.dtype]:
            self.narrowed.append(name)
        return cast(node, dtype)

    def absent(self, mapping: Mapping, parts: Sequence[Part]) -> bool:
        tensors = self.claims.ranks[0]
        return mapping.optional and not any(name in tensors for part in parts for name in part.names)

    def one_dtype(self, name: str, groups: Sequence[Sequence[Node]]) -> Sequence[Sequence[Node]]:
        """Tensors that become one must share a dtype; widening to it loses nothing."""
        dtypes = {node.dtype for nodes in groups for node in nodes}
        if len(dtypes) == 1:
            return groups
        self.widened.append(name)
        return [[cast(node, "F64" if "F64" in dtypes else "F32") for node in nodes] for nodes in groups]


class Forwards(Direction):
    def add(self, mapping: Mapping) -> None:
        if self.absent(mapping, mapping.sources):
            return
        claim, where = self.claims.claim, mapping.where
        claimed = [[claim(n, part.shape, where, mapping.quantized) for n in part.names] for part in mapping.sources]
        stored = [[nodes[0] for nodes in found if nodes] for found in claimed]
        if any(None in found for found in claimed):
            return
        first = mapping.targets[0].names[0]
        parts = mapping.prepare(self.one_dtype(first, stored))
        if len(parts) > 1 and any(part.ops for part in mapping.sources):
            parts = [nodes[0] for nodes in self.one_dtype(first, [[part] for part in parts])]
        if mapping.agree:
            names = " and ".join(part.names[0] for part in mapping.sources)
            self.assertions += [Assertion(part, parts[0], f"{names}: {mapping.agree}") for part in parts[1:]]
        results, any_pinned = set(), False
        for target, nodes in zip(mapping.targets, mapping.forward(parts), strict=True):
            pinned = mapping.pins(target)
            results.add(nodes[0].dtype)
            any_pinned |= pinned
            for name, node in zip(target.names, nodes, strict=True):
                self.write(name, where, self.requested(name, node, pinned or bool(mapping.quantized)), mapping.shard)
        for part, nodes in zip(mapping.sources, stored, strict=True):
            for name, node in zip(part.names, nodes, strict=True):
                if any_pinned or (results != {node.dtype} and not self.options.dtype):
                    self.source_dtypes[name] = node.dtype

    def fill(self, filled: Filled) -> None:
        self.write(filled.name, filled.where, Constant(filled.value, filled.shape, filled.dtype))


class Backwards(Direction):
    """`recorded` has the source's dtypes from the manifest; with None, the recipe's defaults are written."""

    def __init__(self, claims: Claims, options: Options, model_dtype: str, recorded: Table[str, str] | None) -> None:
        super().__init__(claims, options, model_dtype)
        self.recorded = recorded

    def add(self, mapping: Mapping) -> None:
        if self.absent(mapping, mapping.targets):
            return
        merged = [[self._merge(name, part.shape, mapping) for name in part.names] for part in mapping.targets]
        if any(None in nodes for nodes in merged):
            return
        first = mapping.targets[0].names[0]
        targets = self.one_dtype(first, [[node for node in nodes if node] for nodes in merged])
        sources = mapping.backward(targets, partial(self._promise, first))
        if any(isinstance(op, Trim) for op in mapping.all_ops()):
            self.warnings.append(f"{mapping.sources[0].names[0]}: what `trim` cut off comes back as zeros")
        for part, nodes in zip(mapping.sources, sources, strict=True):
            for name, node in zip(part.names, nodes, strict=True):
                pinned = bool(mapping.quantized or mapping.stored)
                if self.options.dtype is None or pinned:
                    node = cast(node, self._source_dtype(name, mapping) or targets[0][0].dtype)
                self.write(name, mapping.where, self.requested(name, node, pinned))

    def fill(self, filled: Filled) -> None:
        if filled.name in self.claims.ranks[0]:
            for node in self.claims.claim(filled.name, filled.shape, filled.where) or ():
                message = f"{filled.name}: it must be {filled.value:g}, as the other layout has no place for it."
                expected = Constant(filled.value, filled.shape, node.dtype)
                self.assertions.append(Assertion(node, expected, message, unset_is_equal=True))

    def _source_dtype(self, name: str, mapping: Mapping) -> str | None:
        if self.recorded is not None and name in self.recorded:
            return self.recorded[name]
        if mapping.quantized or not any(map(mapping.pins, mapping.targets)):
            return None
        return mapping.stored or self.model_dtype

    def _promise(self, name: str, found: Node, expected: Node, meaning: str) -> None:
        self.assertions.append(Assertion(found, expected, f"{name}: {meaning}, or converting back would lose data."))

    def _merge(self, name: str, shape: Shape, mapping: Mapping) -> Node | None:
        shard, ranks = mapping.shard, len(self.claims.ranks)
        if shard:
            shape = moved(shape, shard.axis, sum(part.size // part.pieces(ranks) for part in shard.parts))
        nodes = self.claims.claim(name, shape, mapping.where, mapping.quantized)
        if nodes is None or ranks == 1:
            return nodes[0] if nodes else None
        whole, replicas = (
            shard.merge(nodes) if shard else (nodes[0], [(rank, nodes[rank], nodes[0]) for rank in range(1, ranks)])
        )
        for rank, replica, original in replicas:
            self._promise(name, replica, original, f"its replica on rank {rank} must equal the others")
        return whole
