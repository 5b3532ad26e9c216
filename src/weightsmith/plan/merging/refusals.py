"""Why an adapter cannot be merged into a base, and what to do."""

from weightsmith.checkpoint.adapters.adapter import Adapter
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.packing.modules import find_packing
from weightsmith.plan.merging.fitting import AdapterFit
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

_MOST_LINES = 6
_TASK_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}


def refuse_quantised(source: Checkpoint, adapter: Adapter) -> None:
    if not (find_packing(source) or source.config.values.readable().get("quantization_config")):
        return
    if adapter.base is None:
        raise InputError(
            f"{source.location}: holds a quantised base, into which no adapter can be merged. Save the adapter with "
            "peft's `save_pretrained`, and give its folder with a plain --base."
        )
    raise InputError(
        f"{source.location}: its base {adapter.base} is quantised, and an adapter is merged into plain weights. "
        f"For the model as it was trained, run `weightsmith convert {adapter.base} BASE --to hf --dequantize`, and "
        "give --base BASE. Or give the model that was quantised as --base."
    )


def misfit_error(source: Checkpoint, adapter: Adapter, fit: AdapterFit) -> InputError:
    base = f"the base {adapter.base}" if adapter.base else "the base that it holds"
    lines = [f"{source.location}: the adapter does not fit {base}:"]
    if fit.absent:
        lines.append(f"  the base lacks: {summary(fit.absent)}")
    if fit.untrained:
        lines.append(f"  the adapter's settings cover these, but it has nothing for them: {summary(fit.untrained)}")
    lines += [f"  {name}: {why}" for name, why in list(fit.misfits.items())[:_MOST_LINES]]
    if len(fit.misfits) > _MOST_LINES:
        lines.append(f"  and {len(fit.misfits) - _MOST_LINES} more")
    return InputError(*lines, _advice(adapter, fit))


def _advice(adapter: Adapter, fit: AdapterFit) -> str:
    task = adapter.settings.task_type or ""
    heads = [name for name in (*fit.absent, *fit.misfits) if name in adapter.replacements]
    if task in _TASK_CLASSES and len(heads) == fit.problems:
        return (
            f"It was trained for {task}, with a head that this base does not have. Load the base with "
            f"{_TASK_CLASSES[task]} and the run's labels, save that, and give it with --base."
        )
    if any(name in fit.held.unreachable for name in fit.misfits):
        return "Merge it with peft's `merge_and_unload`, and convert the result."
    if adapter.base is None:
        return "Check that the rank in its settings is that of this run."
    return "Give the model that it was trained on with --base, and check that adapter_config.json is this adapter's."
