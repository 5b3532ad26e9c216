"""The blocks of which mlx-lm holds more than a weight under its published name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from weightsmith.checkpoint.tensors import Shape
from weightsmith.reference.assembly import Assembly
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import Members, module_of
from weightsmith.reference.layouts.mlx.quirks import Quirks
from weightsmith.reference.spreading import Spread, Views
from weightsmith.reference.weight import Weight

_PLAMO_OFFSETS = {"after_attention": 1 / 5, "after_mlp": 5**-1.5}


@dataclass(frozen=True)
class Modules:
    """Has a method for each kind of block that needs one. Names are the published ones until the model renames all."""

    binding: Binding
    quirks: Quirks
    latest: dict[object, Tensor] = field(default_factory=dict)

    def experts(self, members: Members) -> None:
        at = f"{members.within or module_of(members['down'], 4)}.{self.quirks.switch}"
        for member in members.keys() & {"gate", "up", "down"}:
            self.binding.hold(f"{at}.{member}_proj.weight", members[member])
        if fused := members.get("gate_up"):
            self._halves(at, fused)

    def input_major_experts(self, members: Members) -> None:
        """They are published as [in, out], with gate and up in alternate columns."""
        at, (inner, width) = f"{members.within}.{self.quirks.switch}", members["down"].shape
        matrices, biases = (
            {f"{at}.{part}_proj.{end}": shape for part in ("gate", "up")}
            for end, shape in (("weight", (inner, width)), ("bias", (inner,)))
        )
        self._spread(members["interleaved"], matrices, lambda w: [[w.T[0::2]], [w.T[1::2]]])
        self._spread(members["interleaved_bias"], biases, lambda b: [[b[0::2]], [b[1::2]]])
        self._spread(members["down"], {f"{at}.down_proj.weight": (width, inner)}, lambda w: [[w.T]])
        self.binding.hold(f"{at}.down_proj.bias", members["down_bias"])

    def router(self, members: Members) -> None:
        if bias := members.get("bias"):
            self.binding.put(replace(self.binding.stored[bias.name], float32="kept"))

    def mlp(self, members: Members) -> None:
        """Without experts, Granite's shared MLP is an ordinary one."""
        if members.within.endswith(".shared_mlp") and not self.binding.config.values.get("num_local_experts", 1):
            at = members.within.removesuffix("shared_mlp") + "mlp"
            self._halves(at, members["gate_up"])
            self.binding.hold(f"{at}.down_proj.weight", members["down"])

    def latent_attention(self, members: Members) -> None:
        """Each head's keys are transposed, as they are multiplied into its query. It parts an older folder's itself."""
        up = members["kv_b"]
        if not self.quirks.attends_in_latents or up.name in self.binding.headers:
            return
        heads, rank = up.heads, up.columns
        values = members["o"].columns // heads
        keys = up.rows // heads - values

        def views(weight: Tensor) -> list[list[Tensor]]:
            of_keys, of_values = weight.view(heads, -1, rank).split([keys, values], 1)
            return [[of_keys.mT], [of_values]]

        at = members.within
        shapes = {f"{at}.embed_q.weight": (heads, rank, keys), f"{at}.unembed_out.weight": (heads, values, rank)}
        self._spread(up, shapes, views)

    def convolution(self, members: Members) -> None:
        """Its taps come before its one input, which moves no number."""
        conv = members["conv"]
        self.binding.put(replace(self.binding.stored[conv.name], shape=(conv.rows, conv.columns, 1)))

    def _halves(self, at: str, fused: Weight) -> None:
        shapes = {f"{at}.{part}_proj.weight": (fused.rows // 2, fused.columns) for part in ("gate", "up")}
        self._spread(fused, shapes, lambda w: [[half] for half in w.chunk(2)])

    def _spread(self, weight: Weight, shapes: Mapping[str, Shape], views: Views) -> None:
        """`shapes` are those of one expert."""
        whole = {
            self.quirks.renamed(name): (weight.experts, *shape) if weight.experts else shape
            for name, shape in shapes.items()
        }
        self.binding.hold(next(iter(shapes)), weight)
        self.binding.assemblies[next(iter(whole))] = Assembly(list(whole), Spread(weight, whole, views, self.latest))


def as_plamo(binding: Binding, members: Members) -> None:
    """Our equations for PLaMo 2 have its projections apart, and its offsets and its rates worked out."""
    at = module_of(next(iter(members.values())), 2)
    if members.kind == "attention":
        binding.hold(f"{at}.qkv_proj.weight", *members.all("q", "k", "v"))
    elif members.kind == "mlp":
        binding.hold(f"{at}.gate_up_proj.weight", *members.all("gate", "up"))
    elif members.kind == "norm":
        for member, weight in members.items():
            binding.hold(weight.name, weight, offset=_PLAMO_OFFSETS.get(member, 1.0))
    elif members.kind == "mamba":
        at, heads = module_of(members["z"], 2), members["z"].heads
        rows = torch.arange(2 * members["z"].rows).view(heads, 2, -1)  # Each head's z, then its x.
        binding.hold(f"{at}.in_proj.weight", *members.all("z", "x"), order=torch.cat([*rows[:, 0], *rows[:, 1]]))
        binding.hold(f"{at}.bcdt_proj.weight", *members.all("B", "C", "dt"))
        _by_head(binding, f"{at}.A_log", members["A"], heads, logarithm=True)
        _by_head(binding, f"{at}.D", members["D"], heads, logarithm=False)


def _by_head(binding: Binding, name: str, weight: Weight, heads: int, logarithm: bool) -> None:
    repeats = weight.rows * weight.columns // heads
    binding.hold(name, weight, shape=(heads,), arrange=lambda v: v.repeat_interleave(repeats), logarithm=logarithm)
