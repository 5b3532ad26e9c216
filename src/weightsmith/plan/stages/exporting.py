"""The stage that stands in for a recipe where the layout stays: it works for any architecture."""

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.leftovers import TRAINER_REASON, is_trainer_state
from weightsmith.checkpoint.training import STATE_DICT_KINDS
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
    if is_state_dict(planning.checkpoint):
        from weightsmith.plan.publishing.publish import as_published

        kept = as_published(kept, flow.config, planning)
    return Flow.of(kept, flow.config, flow.traits)


def is_state_dict(checkpoint: Checkpoint) -> bool:
    """A merged adapter still counts as a trainer's only if its own files held the base."""
    return checkpoint.training is not None and checkpoint.training.kind in (*STATE_DICT_KINDS, "lora")
