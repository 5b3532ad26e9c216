"""The stage that replaces each quantised module's codes and scales by one plain weight, computed in float32."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import Struct

from weightsmith.checkpoint.config_edits import with_dtype
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME
from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import Packing, find_packing
from weightsmith.checkpoint.quantization_signs import refuse_other_dialects
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.plan.codecs.unpacking.catalogue import has_disputed_zeros, unpacked
from weightsmith.plan.model import Account
from weightsmith.plan.nodes import Node, Source
from weightsmith.plan.ops import cast
from weightsmith.plan.outconfig import without_quantization
from weightsmith.plan.problems import Claims
from weightsmith.plan.stages.flow import Flow, Planning, Traits
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

_DECODED = Traits("--dequantize")
_CACHE_REASON = "a plain model has no scales for its key-value cache"
_INPUT_REASON = "a plain model does not quantise its activations"
_CODE_ENDINGS = ("qweight", "weight_packed", "_blocks")


def decode(flow: Flow, planning: Planning) -> Flow:
    location, dtype, account = planning.checkpoint.location, planning.model_dtype, planning.account
    if len(flow.ranks) > 1:
        raise InputError(f"{location}: holds {len(flow.ranks)} ranks, which its layout never has")
    if (packing := find_packing(_as_checkpoint(flow, planning.checkpoint))) is None:
        refuse_other_dialects(planning.checkpoint)
        raise InputError(f"{location}: --dequantize needs a quantization_config; the config has none")
    used = packing.tensors
    rest = {name: node for name, node in flow.tensors.items() if name not in used}
    _require_sound(packing, rest, flow, location)
    decoded = {name: cast(unpacked(module, flow.tensors), dtype) for name, module in packing.modules.items()}
    account.notes.append(f"dequantised in float32 and stored as {LONG_NAME[dtype]}")
    _account_for(packing, rest, planning.checkpoint, account)
    config = flow.config and with_dtype(without_quantization(flow.config), dtype)
    return Flow.of(rest | decoded, config, {**flow.traits, **dict.fromkeys(decoded, _DECODED)})


class _NodeStore(Struct, frozen=True):
    """For the few bytes in which some forms keep a shape."""

    path: str
    node: Node

    def read_into(self, offset: int, buffer: memoryview) -> None:
        whole = self.node.raw((0,) * len(self.node.shape), self.node.shape)
        buffer[:] = whole.tobytes()[offset : offset + len(buffer)]


def _as_checkpoint(flow: Flow, source: Checkpoint) -> Checkpoint:
    """An earlier stage may have joined the source's ranks."""
    table = {
        name: node.tensor
        if isinstance(node, Source) and node.tensor.name == name
        else StoredTensor(name, node.dtype, node.shape, _NodeStore(source.location, node), 0)
        for name, node in flow.tensors.items()
    }
    return replace(source, ranks={ONLY_RANK: table}, optional_config=flow.config)


def _require_sound(packing: Packing, rest: Mapping[str, Node], flow: Flow, location: str) -> None:
    problems = Claims(flow.ranks, {})
    for stated in packing.misstatements:
        problems.report("misstated", f"{stated.file}: {stated.explanation}")
    for flaw in packing.flaws:
        problems.report("cannot be dequantised", f"{flaw.tensor} {flaw.explanation}")
    for name, node in rest.items():
        if node.dtype.startswith("F8") or (node.dtype not in FLOATS and name.endswith(_CODE_ENDINGS)):
            method = packing.statements[0].method
            problems.report("cannot be dequantised", f"{name}: holds codes or scales of no {method} module")
    if problems.failed:
        advice = "Correct the settings if they are wrong; otherwise download or quantise the model again."
        raise problems.error(f"{location}: its quantised weights cannot be converted:", [advice])


def _account_for(packing: Packing, rest: Mapping[str, Node], checkpoint: Checkpoint, account: Account) -> None:
    modules = packing.modules.values()
    inputs = [
        m.parts[part].name for m in modules for part in (Member.INPUT_SCALE, Member.INPUT_ZERO) if part in m.parts
    ]
    for reason, names in ((_INPUT_REASON, inputs), (_CACHE_REASON, packing.cache_scales)):
        if names:
            account.dropped[reason] = list(names)
    if files := [name for name in QUANTIZATION_NAMES if name in checkpoint.side_files]:
        account.notes.append(f"left behind, as the output is not quantised: {', '.join(files)}")
    if not modules:
        account.warnings.append(f"{packing.statements[0].file} states a scheme, but no weight is quantised")
    owners = {module.name for module in modules}
    if unknown := [name for name in rest if name.rpartition(".")[0] in owners and not name.endswith(".bias")]:
        account.warnings.append(f"kept as they are, though the scheme has no use for them: {summary(unknown)}")
    if disputed := [module.parts[Member.ZEROS].name for module in modules if has_disputed_zeros(module)]:
        account.warnings.append(
            f"a stored zero point is the largest code, so adding 1 overflows it: {summary(disputed)}. It was not "
            "wrapped to 0, as some loaders do: verify the result against the original"
        )
