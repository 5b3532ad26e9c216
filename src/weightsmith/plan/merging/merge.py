"""From a base with an adapter beside it to the checkpoint of the trained model. Only tied weights are read."""

from dataclasses import replace

from weightsmith.checkpoint.adapters.adapter import Adapter
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.prefixes import unwrap
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.plan.computed import PendingStore
from weightsmith.plan.merging.facts import facts_from_files, with_tied
from weightsmith.plan.merging.fitting import AdapterFit
from weightsmith.plan.merging.holdings import Nodes, as_stored
from weightsmith.plan.merging.naming import modules_of
from weightsmith.plan.merging.refusals import misfit_error, refuse_quantised
from weightsmith.plan.merging.vocabulary import resized, settle_ties
from weightsmith.plan.nodes import Node, Source
from weightsmith.plan.ops import BadValueError
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary


def merge_adapter(source: Checkpoint, adapter: Adapter) -> Checkpoint:
    refuse_quantised(source, adapter)
    source = unwrap(source)
    tensors = {name: Source(tensor) for name, tensor in source.tensors.items()}
    fit = _best_fit(adapter, tensors, source.config)
    if fit.problems:
        raise misfit_error(source, adapter, fit)
    changed: dict[str, Node] = {}
    for holding in dict.fromkeys(fit.held.holdings[name] for name in fit.changed):
        changed |= holding.stored({**holding.parameters, **fit.changed} if len(holding.parameters) > 1 else fit.changed)
    before = with_tied(tensors, fit.facts)
    notes = [f"merged the {source.training.description if source.training else 'adapter'}"]
    try:
        config = resized(source.config, before, changed, notes)
        config, written = settle_ties(config, tensors, changed, fit.facts, notes)
    except (BadValueError, ValueError) as error:
        raise InputError(f"{source.location}: {error}") from None
    table = dict(source.tensors)
    for name, node in written.items():
        table[name] = StoredTensor(
            name, before[name].dtype, node.shape, PendingStore(source.location, node, before[name].dtype), 0
        )
    return replace(
        source,
        ranks={ONLY_RANK: table},
        optional_config=config,
        notes=(*source.notes, *notes),
        warnings=(*source.warnings, *_assumed(fit)),
        training=None if adapter.base else source.training,  # A published base keeps its names.
        adapter=None,
    )


def _assumed(fit: AdapterFit) -> list[str]:
    text = f"transformers does not say how this model is loaded, so the merge assumes that {summary(fit.guesses)}"
    return [text] if fit.guesses else []


def _best_fit(adapter: Adapter, tensors: Nodes, config: Config) -> AdapterFit:
    """The stored names are tried first, as most models have the same ones in memory."""
    modules = modules_of(adapter)
    facts = facts_from_files(tensors, config, modules)
    plain = AdapterFit(adapter, as_stored(with_tied(tensors, facts), modules), facts, config)
    if not plain.problems and not plain.guesses:
        return plain
    from weightsmith.plan.merging.by_transformers import as_loaded

    if (loaded := as_loaded(tensors, config)) is None:
        return plain
    held, facts = loaded
    fit = AdapterFit(adapter, held, facts, config)
    if not fit.absent:
        return fit
    # An older transformers had the stored names in memory.
    older = AdapterFit(adapter, as_stored(with_tied(tensors, facts), modules), facts, config)
    return older if len(older.absent) < len(fit.absent) else fit
