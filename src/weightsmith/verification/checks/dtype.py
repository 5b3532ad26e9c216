"""The dtype that loaders cast the weights to, and compute in."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from weightsmith.checkpoint.config import CONFIG_NAME, TEXT_CONFIG, Config
from weightsmith.checkpoint.dtypes import FLOATS, ITEMSIZE, LONG_NAME, SHORT_NAME
from weightsmith.checkpoint.loading_rules import index_dtype
from weightsmith.checkpoint.precision import commonest_dtype, needs_float32, stated_dtype
from weightsmith.checkpoint.quantization import in_effect
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_dtype(comparison: Comparison) -> Iterator[Result]:
    checkpoint, theirs = comparison.given.checkpoint, comparison.goldens_config
    own, wanted = _by_level(checkpoint.config), _by_level(theirs) if theirs else None
    where = CONFIG_NAME
    if own["dtype"] is None and checkpoint.weight_files and (listed := index_dtype(checkpoint.weight_files[0])):
        own, where = {"dtype": listed}, checkpoint.weight_files[0].name
    for key, stated in own.items():
        if key == "dtype" or stated != own["dtype"]:
            judge = _judge_unpacked if isinstance(checkpoint, Unpacked) else _judge
            yield from judge(comparison, where, key, stated, wanted and (wanted.get(key) or wanted["dtype"]))


def _by_level(config: Config) -> dict[str, object]:
    """A class for text alone takes its dtype from `text_config`."""
    text = config.raw.get(TEXT_CONFIG)
    inner = (text.get("dtype") or text.get("torch_dtype")) if isinstance(text, dict) else None
    return {"dtype": stated_dtype(config), **({f"{TEXT_CONFIG}.dtype": inner} if inner else {})}


def _judge(comparison: Comparison, file: str, key: str, stated: object, wanted: object) -> Iterator[Result]:
    """`wanted` is what the source's config states."""
    facts, stored = comparison.baseline.facts, LONG_NAME[commonest_dtype(comparison.given.checkpoint.tensors)]
    found = f"gives {key} as {stated or 'nothing'!s:.40}, and the weights are {stored}"
    if stated not in (None, stored):
        if facts and stated != wanted:
            yield _differs(file, Mistake.CONFIG, f"{found}; the golden's gives {wanted or 'none'!s:.40}", key)
        elif not facts and stated not in [LONG_NAME[dtype] for dtype in FLOATS]:
            yield _differs(file, Mistake.UNLOADABLE, found, key)
        elif stated not in ("float32", "float64"):
            yield _warning(f"{file} {found}, so loaders will round them.")
    elif wanted not in (None, stored) and not _was_cast(comparison, stored):
        wider = _wider_weight(comparison, stored) if wanted in ("float32", "float64") else None
        if wider and not comparison.given.checkpoint.manifest:
            yield _differs(file, Mistake.CONFIG, f"{found}; the golden's gives {wanted}, which {wider} needs", key)
        else:
            rounding = f" and round {wider}" if wider else ""
            yield _warning(f"loaders will compute in {stored}{rounding}; the source's config gives {wanted!s:.40}.")


def _judge_unpacked(comparison: Comparison, file: str, key: str, stated: object, wanted: object) -> Iterator[Result]:
    """Codes have no dtype to agree with, and a quantiser may choose the one that its kernels take."""
    found, theirs = f"gives {key} as {stated or 'nothing'!s:.40}", comparison.goldens_config
    if stated not in (None, *(LONG_NAME[dtype] for dtype in FLOATS)):
        yield _differs(file, Mistake.UNLOADABLE, found, key)
    elif wanted not in (None, stated):
        found += f"; the source's gives {wanted!s:.40}"
        facts, scheme = comparison.baseline.facts, theirs and in_effect(theirs)
        was_quantized = scheme or (facts and facts.has_a_quantizers_file)
        is_a_plain_copy = was_quantized and scheme == in_effect(comparison.given.checkpoint.config)
        meant = not is_a_plain_copy or (facts and facts.cast)
        yield _warning(f"{file} {found}.") if meant else _differs(file, Mistake.CONFIG, found, key)


def _was_cast(comparison: Comparison, stored: str) -> bool:
    facts, sizes = comparison.baseline.facts, Counter[str]()
    assert facts
    for shape, dtype in facts.weights.values():
        sizes[dtype] += prod(shape)
    return bool(facts.cast) or max(sizes, key=sizes.__getitem__, default="") != SHORT_NAME[stored]


def _wider_weight(comparison: Comparison, stored: str) -> str | None:
    """One that the source's loader kept whole, and this folder's would round."""
    subject = comparison.subject
    for weight in subject.weights:
        exempt = weight.name in subject.unreadable or weight.owner in subject.reader.quantized
        plain = not (exempt or weight.component or subject.stored(weight).float32 or needs_float32(weight.name))
        if plain and ITEMSIZE[subject.dtype(weight)] > ITEMSIZE[SHORT_NAME[stored]]:
            return subject.stored(weight).name_of(0)
    return None


def _differs(file: str, mistake: Mistake, explanation: str, key: str) -> Result:
    return Result(Aspect.CONFIG, Outcome.DIFFERS, Finding(file, mistake, explanation, key=key))


def _warning(text: str) -> Result:
    return Result(Aspect.CONFIG, Outcome.WARNING, reason=text)
