"""The grammar of one recipe, as structs that validate it. Format 2 only adds keys to format 1."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

Size = int | str
Number = int | float | str
Condition = bool | str
Value = bool | int | float | str | list[Any] | None
Axis = Annotated[int, Meta(ge=0)]
Text = Annotated[str, Meta(min_length=1)]
Index = Annotated[dict[str, Size], Meta(min_length=1, max_length=1)]


class Strict(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class ReorderSpec(Strict, frozen=True, kw_only=True):
    """Cuts an axis into `parts` of the sizes given, and joins them again in `order`.

    With `groups`, the axis repeats those parts that often, and each part is gathered from every group.
    """

    axis: Axis
    parts: Annotated[list[Size], Meta(min_length=2)] | Text
    order: list[int] | Text
    groups: Size = 1


class OpSpec(Strict, frozen=True, kw_only=True):
    """One operation. `sizes` gives the axis sizes that a pattern needs and no `let` names."""

    cast: str | None = None
    offset: Number | None = None
    scale: Number | None = None
    rearrange: str | None = None
    repeat: str | None = None
    reorder: ReorderSpec | None = None
    pad: list[Size] | None = None
    trim: list[Size] | None = None
    sizes: dict[str, Size] = {}


Ops = list[Literal["neg_exp"] | OpSpec]


class SourceSpec(Strict, frozen=True, kw_only=True):
    """One of several sources, with operations that run before it is joined to the others."""

    shape: list[Size]
    ops: Ops = []


class TargetSpec(Strict, frozen=True, kw_only=True):
    """One piece of a split: its size on the split axis, and operations that run after the cut."""

    size: Size
    ops: Ops = []


class ShardPartSpec(Strict, frozen=True, kw_only=True):
    """A part that is cut on its own, in `units` whole pieces; `replicate` lets ranks share a piece."""

    size: Size | None = None
    units: Size | None = None
    replicate: Condition = False


class ShardSpec(Strict, frozen=True, kw_only=True):
    """How tensor-parallel ranks divide a target."""

    axis: Axis
    parts: Annotated[list[ShardPartSpec], Meta(min_length=1)]


class Prefixes(Strict, frozen=True, kw_only=True):
    """Different name prefixes for the two layouts."""

    source: str = field(name="from", default="")
    target: str = field(name="to", default="")


class PlaceSpec(Strict, frozen=True, kw_only=True):
    """The pipeline stage that holds the targets, or one stage for each copy; and the axis that counts experts."""

    stage: Size | list[Size] | None = None
    experts: Axis | None = None


class RuleSpec(Strict, frozen=True, kw_only=True):
    """What every rule may carry, in the order in which it applies."""

    each: dict[str, str | list[int | str]] = {}
    let: dict[str, Value] = {}
    when: Condition = True
    under: str | Prefixes = ""
    place: PlaceSpec | None = None


class Move(RuleSpec, frozen=True, kw_only=True):
    """Sources to targets: stack, concat, ops, split, unstack, shard."""

    source: Text | Annotated[dict[str, list[Size] | SourceSpec], Meta(min_length=1)] = field(name="from")
    shape: list[Size] | None = None
    stack: Index | None = None
    concat: Axis | None = None
    ops: Ops = []
    split: Axis | None = None
    unstack: Index | None = None
    target: (
        Text
        | Annotated[list[Text], Meta(min_length=1)]
        | Annotated[dict[str, Size | TargetSpec], Meta(min_length=1)]
        | None
    ) = field(name="to", default=None)
    shard: Axis | ShardSpec | Literal["first"] | None = None
    affine: bool | int | str = False
    optional: bool = False
    stored: str | None = None
    init: tuple[Number, Number] | None = None


class Fill(RuleSpec, frozen=True, kw_only=True):
    """A target that holds one constant, counts on from it by `step` along its last axis, or holds a computed list."""

    target: Text = field(name="to")
    fill: Number
    step: int = 0
    shape: list[Size] = []
    dtype: str = "model"


class KeySpec(Strict, frozen=True, kw_only=True):
    """One key's value, under its type; a list gives an array, and null leaves the key out.

    When a file is read, `absent` is what the engine assumes without the key, and `ignore` says that it does not matter.
    """

    u32: Value = None
    i32: Value = None
    f32: Value = None
    flag: Value = field(name="bool", default=None)
    string: Value = None
    absent: Value = None
    ignore: bool = False

    @property
    def typed(self) -> dict[str, Value]:
        given = {"u32": self.u32, "i32": self.i32, "f32": self.f32, "bool": self.flag, "string": self.string}
        return {kind: value for kind, value in given.items() if value is not None}


class KeyRule(RuleSpec, frozen=True, kw_only=True):
    """Typed keys for a file that holds its own settings."""

    metadata: dict[Text, KeySpec]


class StateRule(RuleSpec, frozen=True, kw_only=True):
    """Config keys that the target's engine reads, written where the config lacks them or has null.

    They go into `text_config` if there is one, unless they are `outer`. The keys that they `replace` are removed.
    """

    state: dict[Text, Value]
    replace: list[Text] = []
    outer: bool = False


class Drop(RuleSpec, frozen=True, kw_only=True):
    """Tensors that are left out if present."""

    drop: Text | list[Text]
    why: Text
    where: str | None = None
    equals: str | None = None
    zero: bool = False
    restore: bool = False
    side: Literal["from", "to"] = "from"


class Require(RuleSpec, frozen=True, kw_only=True):
    """Refuses a config that the recipe does not cover."""

    require: Condition
    why: Text


class Warn(RuleSpec, frozen=True, kw_only=True):
    """A warning about the target engine."""

    warn: Text
    serve: str = ""


class Group(RuleSpec, frozen=True, kw_only=True):
    """Rules that share a loop, a condition, names or a prefix."""

    defaults: dict[str, Value] = {}
    rules: list[Any]


class Include(RuleSpec, frozen=True, kw_only=True):
    """The rules of another file."""

    include: Text


class Forms(RuleSpec, frozen=True, kw_only=True):
    """Alternative ways in which the source stores the same weights. The first is the default."""

    forms: Annotated[dict[str, list[Any]], Meta(min_length=1)]


# A rule's kind is the first of these keys that it holds.
RULE_KINDS: dict[str, type[RuleSpec]] = {
    "from": Move,
    "fill": Fill,
    "metadata": KeyRule,
    "state": StateRule,
    "drop": Drop,
    "require": Require,
    "warn": Warn,
    "rules": Group,
    "include": Include,
    "forms": Forms,
}


class PieceSpec(Strict, frozen=True, kw_only=True):
    """A file of rules for recipes to include."""

    format: Literal[1, 2]
    defaults: dict[str, Value] = {}
    let: dict[str, Value] = {}
    rules: list[Any]


class QuantizedSpec(Strict, frozen=True, kw_only=True):
    """What the target layout asks of quantised weights."""

    scale_dtype: str | None = None
    expert_input_scale: float | None = None
    joint_expert_inputs: bool = False
    reorder_rows: bool = False
    whole_fused_parts: bool = False
    finest_expert_block: dict[str, Annotated[int, Meta(gt=0)]] = {}
    partial_blocks: dict[str, list[str]] = {}
    drop_settings: list[str] = []


class RecipeSpec(PieceSpec, frozen=True, kw_only=True):
    """A mapping between two layouts of one model family."""

    architectures: list[Text] = []
    source: Text = field(name="from")
    target: Text = field(name="to")
    files: str = "indexed"
    checked: str = ""
    serve: str = ""
    serve_options: dict[str, Condition] = {}
    quantize: str = ""
    partial: bool = False
    tensor_parallel: Condition = False
    pipeline_parallel: Condition = False
    quantized: QuantizedSpec = QuantizedSpec()
    reverse_config: dict[str, Value] = {}
    config_from_file: dict[str, Value] = {}
