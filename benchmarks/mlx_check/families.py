"""Every family that has the mlx layout, on the tiny models of cases.yaml."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import engine
import numpy as np
import yaml
from comparing import TOLERANCE, Failure, passes, same_folders, same_logits
from sources import config_of, source_of

import weightsmith


def checks() -> Iterator[tuple[str, Callable[[Path], str]]]:
    offered = {name for each in weightsmith.list_recipes() if each.layout == "mlx" for name in each.architectures}
    for name, entry in yaml.safe_load(Path(__file__).with_name("cases.yaml").read_text()).items():
        offered -= set(config_of(entry)["architectures"])
        yield name, partial(_whole_case, entry)
    for architecture in sorted(offered):
        yield architecture, _without_case


def _without_case(scratch: Path) -> str:
    raise Failure("it is offered in mlx, but has no entry in cases.yaml")


def _whole_case(entry: dict, scratch: Path) -> str:
    source, ids, expected = source_of(entry, scratch)
    plain = weightsmith.convert(source, scratch / "plain", to="mlx", max_shard_size="200kB")
    results = [_logits(engine.logits(plain.out, ids), expected, entry, plain.warnings)]
    passes(plain.out, source)
    restated = shutil.copytree(source, scratch / "restated", copy_function=shutil.copyfile)
    shutil.copyfile(plain.out / "config.json", restated / "config.json")
    for bits in (0, 4, 8):
        quantize = f"affine{bits}" if bits else None
        ours = weightsmith.convert(source, scratch / f"ours-{bits}", to="mlx", quantize=quantize).out
        try:
            theirs = engine.convert(restated, scratch / f"theirs-{bits}", bits)
        except (KeyError, ValueError):  # It takes only some of the forms in which a model is published.
            shutil.rmtree(scratch / f"theirs-{bits}", ignore_errors=True)
            theirs = engine.convert(plain.out, scratch / f"theirs-{bits}", bits)
            results += [] if bits else ["mlx-lm starts from our plain folder"]
        equal = same_folders(ours, theirs)
        if bits and not engine.generates(ours, ids):
            raise Failure(f"{ours.name} gives logits that are not finite")
        passes(theirs, source)
        if bits == 4:
            passes(ours, source)
            results.append(equal)
    return ", ".join(results)


def _logits(found: np.ndarray, expected: np.ndarray, entry: dict, warnings: tuple[str, ...]) -> str:
    if "departs" not in entry:
        return same_logits(found, expected)
    if not any(entry["departs"] in warning for warning in warnings):
        raise Failure(f"no warning holds {entry['departs']!r}: {warnings}")
    if (error := np.abs(found - expected).max()) <= TOLERANCE:
        raise Failure(f"mlx-lm no longer departs: logits within {error:.1e}")
    same_logits(found, expected, entry.get("within", np.inf))
    return f"departs by {error:.1e}, as warned"
