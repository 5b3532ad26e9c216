"""Every family that has the gguf layout, on its cases in golden/gguf."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from comparing import TOLERANCE, same_ids, same_logits, stops_at
from programs import Failure, LlamaCpp, weightsmith
from safetensors.numpy import load_file
from tokenizers import Tokenizer, models

CASES = Path(__file__).parents[2] / "golden/gguf"
GELU_TOLERANCE = 1e-2
"""llama.cpp looks GELU up in a float16 table."""


def checks(engine: LlamaCpp, scratch: Path) -> Iterator[tuple[str, Callable[[], str]]]:
    recipes = json.loads(weightsmith("recipe", "list", "--json"))["recipes"]
    offered = {name for recipe in recipes if recipe["to_layout"] == "gguf" for name in recipe["architectures"]}
    for case in sorted(path.parent for path in CASES.glob("*/source")):
        offered -= set(_config(case)["architectures"])
        yield case.name, partial(_whole_file, engine, case, scratch / f"{case.name}.gguf")
    for architecture in sorted(offered):
        yield architecture, _without_case
    yield "llama, split", partial(_split_file, engine, CASES / "llama", scratch / "split")


def _config(case: Path) -> dict:
    config = json.loads((case / "source/config.json").read_text())
    return config | config.get("text_config", {}) | {"architectures": config["architectures"]}


def _without_case() -> str:
    raise Failure("it is offered in gguf, but has no case in golden/gguf")


def _whole_file(engine: LlamaCpp, case: Path, file: Path) -> str:
    weightsmith("convert", case / "source", file, "--dtype", "float32")
    results = [_logits(engine, case, file), _ids(engine, case, file)]
    results.append(stops_at(engine.stops(file), _config(case)["eos_token_id"]))
    ids = load_file(case / "expected.safetensors")["input_ids"][0]
    engine.logits(engine.quantize(file, "Q8_0"), ids)
    return ", ".join([*results, "llama-quantize"])


def _split_file(engine: LlamaCpp, case: Path, folder: Path) -> str:
    folder.mkdir()
    weightsmith("convert", case / "source", folder / "model.gguf", "--dtype", "float32", "--max-shard-size", "300kB")
    files = sorted(folder.glob("*.gguf"))
    if len(files) < 2:
        raise Failure("the file was not split")
    return f"{len(files)} files, {_logits(engine, case, files[0])}, {_ids(engine, case, files[0])}"


def _logits(engine: LlamaCpp, case: Path, file: Path) -> str:
    expected = load_file(case / "expected.safetensors")
    tolerance = GELU_TOLERANCE if _config(case)["model_type"].startswith("gemma") else TOLERANCE
    return same_logits(engine.logits(file, expected["input_ids"][0]), expected["logits"][0], tolerance)


def _ids(engine: LlamaCpp, case: Path, file: Path) -> str:
    recorded = json.loads((case / "tokens.json").read_text())
    texts = recorded["texts"]
    expected = recorded.get("tokenizer") or _best_splits(case / "source/tokenizer.jsonl", texts)
    return same_ids(texts, engine.encode(file, texts), expected)


def _best_splits(file: Path, texts: list[str]) -> list[list[int]]:
    """PLaMo's tokenizer is remote code, so a unigram model stands in. It adds no BOS, and neither does b9222."""
    scores = [tuple(json.loads(line)[:2]) for line in file.read_text().splitlines()]
    tokenizer = Tokenizer(models.Unigram(scores, unk_id=0, byte_fallback=True))
    return [tokenizer.encode(text).ids for text in texts]
