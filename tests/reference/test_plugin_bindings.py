"""Bindings of GPT-2: the tutorial's, for transformers' code, and the released one with equations of its own."""

import pytest
from folder_tools import GOLDEN, RELEASED, rewrite

from weightsmith import InputError, convert, verify

EXAMPLE, OLD = GOLDEN.parent / "examples/gpt2", RELEASED / "format-1/plugin"


@pytest.fixture
def out(tmp_path):
    return convert(OLD / "source", tmp_path / "out", recipe=EXAMPLE / "recipe.yaml").out


def edited(folder, tmp_path, old, new):
    text = (folder / "plugin.py").read_text()
    assert old in text
    (tmp_path / "plugin.py").write_text(text.replace(old, new))
    return tmp_path / "plugin.py"


@pytest.mark.parametrize("folder", [EXAMPLE, OLD])
def test_a_fault_is_named_by_the_tensor_that_holds_it(out, folder):
    assert verify(out, plugin=folder / "plugin.py").verdict == "pass"
    rewrite(out / "model.safetensors", lambda t: t["h.0.attn.k_proj.weight"].neg_())
    assert verify(out, plugin=folder / "plugin.py").suspects[0]["tensor"] == "h.0.attn.k_proj.weight"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mlp.c_fc", "mlp.fc", r"(?s)ends with mlp.fc.weight, mlp.fc.bias.*h.0.mlp.c_fc.weight \["),
        ('f"c_attn', 'f"qkv', "ends with qkv.weight"),
        ('"transformer.wte', '"wte', "no weight is called wte.weight"),
    ],
)
def test_a_name_that_fits_no_weight_is_the_plugins_mistake(out, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        verify(out, plugin=edited(EXAMPLE, tmp_path, old, new))


def test_a_plugin_with_equations_may_still_name_an_absent_weight(out, tmp_path):
    plugin = edited(OLD, tmp_path, '{"attn.c_proj"', '{"absent": "other", "attn.c_proj"')
    report = verify(out, plugin=plugin)
    assert report.verdict == "pass" and any("absent.weight" in text for text in report.warnings)
