"""A loop reuses an earlier turn only where nothing but the prefix differs."""

import pytest
import torch
from folder_tools import GOLDEN, load, save
from msgspec.structs import asdict

from weightsmith import convert
from weightsmith.gate.folders import find_cases
from weightsmith.recipe.scope import Scope

CASES = find_cases(GOLDEN)
LAST_TARGETS = {(case.source, case.layout): case.name for case in CASES}.values()
MOVE = "{from: w, shape: [2], ops: [{offset: %s}]}"


@pytest.mark.parametrize(
    ("loop", "offsets"),
    [
        (f"rules: [{MOVE % 7}]", [7] * 12),
        (f"rules: [{MOVE % 'i'}]", range(12)),
        (f"let: {{k: i % 3}}, rules: [{MOVE % 'k'}]", [0, 1, 2] * 4),
        (f"let: {{j: i % 3, k: j * 2}}, rules: [{MOVE % 'k'}]", [0, 2, 4] * 4),
        (f"defaults: {{k: i // 6}}, rules: [{MOVE % 'k'}]", [0] * 6 + [1] * 6),
        (f"rules: [{{let: {{k: i}}, rules: [{MOVE % 'k'}]}}]", range(12)),
        (f'rules: [{{let: {{k: "(\\ni)"}}, rules: [{MOVE % "k"}]}}]', range(12)),
        ("include: piece.yaml", range(12)),
        ("rules: [{rules: [{include: piece.yaml}]}]", range(12)),
    ],
)
def test_each_turn_gets_its_own_values_and_names(tmp_path, loop, offsets):
    source = tmp_path / "source"
    save(source, {f"in.{i}.w": torch.full((2,), 100.0 * i) for i in range(12)}, {})
    (tmp_path / "piece.yaml").write_text(f"format: 2\nlet: {{k: i}}\nrules: [{MOVE % 'k'}]")
    rule = f"{{each: {{i: range(12)}}, under: {{from: 'in.{{i}}', to: 'out.{{11 - i}}'}}, {loop}}}"
    (tmp_path / "r.yaml").write_text(f"format: 2\nfrom: hf\nto: mine\nrules: [{rule}]")
    written = load(convert(source, tmp_path / "out", recipe=tmp_path / "r.yaml").out)
    assert {name: tensor[0].item() for name, tensor in written.items()} == {
        f"out.{11 - i}.w": 100 * i + offset for i, offset in enumerate(offsets)
    }


@pytest.mark.sweep(keep=lambda case: case.name in LAST_TARGETS)  # One split of each source and layout.
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_plan_is_the_same_when_nothing_is_reused(monkeypatch, case):
    def planned():
        return convert(case.source, to=case.layout, dry_run=True, **asdict(case.parallelism)).to_json()

    with_reuse = planned()
    monkeypatch.setattr(Scope, "snapshot", lambda scope, names: object())
    assert planned() == with_reuse
