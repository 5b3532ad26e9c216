"""The stage that runs a recipe as it is written."""

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.ranks import SINGLE
from weightsmith.plan.forms import best_fit
from weightsmith.plan.keys import written_keys
from weightsmith.plan.mapping import Mapping
from weightsmith.plan.model import Assertion, Leg
from weightsmith.plan.outconfig import with_stated, without_quantization_settings
from weightsmith.plan.stages.flow import Flow, Planning, Traits
from weightsmith.plan.stages.rules import RuleRun, grouped
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary


def apply_recipe(leg: Leg, flow: Flow, planning: Planning) -> Flow:
    if len(flow.ranks) > 1:
        location = planning.checkpoint.location
        raise InputError(f"{location}: holds {len(flow.ranks)} ranks, which the {leg.start} layout never has")
    run, last = RuleRun(leg, flow, planning), planning.is_last(leg)
    split = planning.options.parallelism if last else SINGLE
    expansion = run.expand(split, best_fit(flow.tensors, run.codecs))
    run.check_parallelism(expansion, split)
    source_dtypes: dict[str, str] = {}
    for mapping in expansion.mappings:
        try:
            if not run.is_absent(mapping, mapping.sources):
                source_dtypes.update(_move(run, mapping))
        except ValueError as error:
            run.cannot_write(mapping, error)
    for filled in expansion.fills:
        run.write(filled.name, filled.node(filled.shape, filled.dtype), Traits(filled.where, True, filled.placement))
    if last:
        planning.account.forms, planning.account.source_dtypes = dict(grouped(expansion.forms)), source_dtypes
        planning.account.serve_options = list(dict.fromkeys(expansion.serve_options))
        planning.account.metadata = written_keys(expansion.keys)
    planning.account.warnings += expansion.warnings
    config = _config(run)
    if config and expansion.stated:
        config = with_stated(config, expansion.stated)
        keys = summary([each.key for each in expansion.stated], 12)
        planning.account.notes.append(f"written out in the config, as the engine reads them: {keys}")
    return run.finish(expansion, config)


def _config(run: RuleRun) -> Config | None:
    config, refused = run.flow.config, run.leg.recipe.spec.quantized.drop_settings
    if not (config and run.quantization and refused):
        return config
    edited = without_quantization_settings(config, refused)
    if edited is not config:
        run.account.notes.append(f"left out of quantization_config, as the engine refuses it: {', '.join(refused)}")
    return edited


def _move(run: RuleRun, mapping: Mapping) -> dict[str, str]:
    """Returns the dtypes of those sources whose own would not show in the output."""
    claim, where = run.claims.claim_whole, mapping.where
    claimed = [[claim(n, part.shape, where, mapping.quantized) for n in part.names] for part in mapping.sources]
    if any(None in nodes for nodes in claimed):
        return {}
    stored, first = [list(filter(None, nodes)) for nodes in claimed], mapping.targets[0].names[0]
    parts = mapping.prepare(run.one_dtype(first, stored))
    if len(parts) > 1 and any(part.ops for part in mapping.sources):
        parts = [nodes[0] for nodes in run.one_dtype(first, [[part] for part in parts])]
    if mapping.agree:
        message = f"{' and '.join(part.names[0] for part in mapping.sources)}: {mapping.agree}"
        run.account.assertions += [Assertion(part, parts[0], first, message) for part in parts[1:]]
    results, any_pinned = set(), False
    for target, nodes in zip(mapping.targets, mapping.forward(parts), strict=True):
        pinned = mapping.pins(target)
        results.add(nodes[0].dtype)
        any_pinned |= pinned
        traits = Traits(where, pinned or bool(mapping.quantized), mapping.placement(target), mapping.affine)
        for name, node in zip(target.names, nodes, strict=True):
            run.write(name, node, traits)
    return {
        name: node.dtype
        for part, nodes in zip(mapping.sources, stored, strict=True)
        for name, node in zip(part.names, nodes, strict=True)
        if any_pinned or (results != {node.dtype} and not run.planning.options.dtype)
    }
