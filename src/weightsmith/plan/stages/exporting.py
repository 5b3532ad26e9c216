"""The stage that stands in for a recipe where the layout stays: it works for any architecture."""

from weightsmith.checkpoint.leftovers import TRAINER_REASON, is_trainer_state
from weightsmith.plan.advice import UNGATHERED
from weightsmith.plan.stages.flow import Flow, Planning
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary


def leave_trainer_state(flow: Flow, planning: Planning) -> Flow:
    location, account = planning.checkpoint.location, planning.account
    kept = {name: node for name, node in flow.tensors.items() if not is_trainer_state(name)}
    if not kept:
        raise InputError(f"{location}: holds a trainer's state and no model: {summary(flow.tensors)}.")
    if empty := [name for name, node in kept.items() if node.shape == (0,) and name.endswith("weight")]:
        raise InputError(f"{location}: these weights hold no values: {summary(empty)}. {UNGATHERED}")
    if "__metadata__" in kept:
        raise InputError(f"{location}: has a tensor named __metadata__, which safetensors keeps for itself. Rename it.")
    if flow.config is None:
        account.warnings.append("there is no config.json, without which nothing loads it; give one with --config FILE")
    if wrapped := [name for name in kept if name.startswith("module.")]:
        account.warnings.append(f"`module.` stays, as only some names have it: {summary(wrapped)}")
    if dropped := [name for name in flow.tensors if name not in kept]:
        account.dropped[TRAINER_REASON] = dropped
    return Flow.of(kept, flow.config, flow.traits)
