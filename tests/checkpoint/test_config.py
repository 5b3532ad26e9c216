import json
import math

import pytest

from weightsmith.checkpoint.config import read_config
from weightsmith.support.errors import InputError

YARN = {"rope_type": "yarn", "factor": 4.0}
PLAIN = {"hidden_size": 8, "dtype": "bfloat16", "rope_theta": 500.0, "rope_scaling": YARN}


@pytest.fixture
def values(tmp_path):
    def read(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "config.json").write_bytes(text.encode(encoding))
        found = read_config(tmp_path / "config.json").values
        return {key: found[key] for key in found if key != "text_config" or not isinstance(found[key], dict)}

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_windows_saves_it(values, encoding):
    assert values(json.dumps(PLAIN, indent=1).replace("\n", "\r\n"), encoding) == PLAIN


@pytest.mark.parametrize(
    "config",
    [
        {"text_config": PLAIN, "hidden_size": None},
        {**PLAIN, "hidden_size": 8.0, "torch_dtype": "bfloat16", "rope_parameters": None},
        {**PLAIN, "dtype": None, "torch_dtype": "bfloat16", "rope_scaling": {"type": "yarn", "factor": 4.0}},
        {"hidden_size": 8, "dtype": "bfloat16", "rope_parameters": {**YARN, "rope_theta": 500.0}},
        {**PLAIN, "rope_scaling": None, "rope_parameters": {"full_attention": {**YARN, "rope_theta": 500}}},
        {**PLAIN, "rope_parameters": {**YARN, "rope_theta": 500}},
        '{"hidden_size": 8, ' + json.dumps(PLAIN)[1:],
    ],
)
def test_spellings_come_to_one(values, config):
    assert values(config) == PLAIN
    assert type(values(config)["hidden_size"]) is int


def test_rope_scaling_overrules_rope_parameters_even_in_the_base(values):
    found = values({"rope_scaling": YARN, "rope_parameters": {**YARN, "rope_theta": 500.0}})
    assert found == {"rope_scaling": YARN, "rope_parameters": {"rope_theta": 500.0}}


def test_rope_per_layer_type(values):
    full = {**YARN, "rope_theta": 5e6, "partial_rotary_factor": 0.5}
    types = ["full", "sliding", "sliding"]
    nested = {"full": full, "sliding": {"rope_type": "default", "rope_theta": 1e4}}
    assert values({"layer_types": types, "rope_parameters": nested}) == {
        "layer_types": types,
        "rope_theta": [5e6, 1e4, 1e4],
        "partial_rotary_factors": [0.5, 1, 1],
        "rope_scaling": YARN,
        "yarn_only_types": ["full"],
    }


def test_infinity_bare_or_wrapped(values):
    assert values('{"limit": [Infinity, {"__float__": "Infinity"}]}')["limit"] == [math.inf, math.inf]


def test_a_model_with_its_own_code_may_have_its_own_rope(values):
    assert values({"auto_map": {}, "rope_scaling": {"type": "mine"}})["rope_scaling"] == {"rope_type": "mine"}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('{"a": 1, "a": 2}', "'a' is duplicated, as 1 and 2"),
        ('{"a": 1,\n}', "line 2.*trailing commas"),
        ("[]", "expected a JSON object"),
        ("", "empty"),
        pytest.param('{"a":' * 40 + "1" + "}" * 40, "limit of 32", id="deep"),
        pytest.param("[" * 100_000, "limit of 32", id="very deep"),
        pytest.param(" " * (9 << 20), "past the limit", id="large"),
        ({"hidden_size": "8"}, "hidden_size must be a whole number.*quotes"),
        ({"num_hidden_layers": True}, "num_hidden_layers must be"),
        ({"vocab_size": -1}, "vocab_size must be"),
        ({"rms_norm_eps": math.nan}, "rms_norm_eps must be"),
        ({"tie_word_embeddings": "false"}, "true or false"),
        ({"text_config": []}, "text_config must be an object"),
        ({"rope_scaling": "yarn"}, "rope_scaling must be an object"),
        ({"rope_scaling": {"factor": 2}}, "no rope_type"),
        ({"rope_scaling": {"type": "banana"}}, "unknown RoPE type 'banana'"),
        ({"rope_scaling": {**YARN, "type": "linear"}}, "conflict"),
        ({"rope_theta": 1, "rope_parameters": {"rope_theta": 2}}, "conflict: rope_theta is 1"),
        ({"rope_scaling": YARN, "rope_parameters": {"full": {"rope_type": "default"}}}, "conflict"),
        ({"layer_types": ["a", "b"], "yarn_only_types": ["a"], "rope_parameters": {"a": YARN, "b": YARN}}, "conflict"),
        ({"dtype": "float16", "torch_dtype": "float32"}, "torch_dtype"),
        ({"hidden_size": 4, "text_config": {"hidden_size": 8}}, "text_config.hidden_size is 8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(values, config, cause):
    with pytest.raises(InputError, match=f"config.json.*{cause}"):
        values(config)


def test_a_nested_config_stays_nested_and_only_the_key_read_can_conflict(tmp_path):
    text, vision = {"hidden_size": 8, "num_hidden_layers": 2}, {"hidden_size": 2}
    raw = {"hidden_size": 4, "rope_scaling": {"type": "banana"}, "text_config": text, "vision_config": vision}
    (tmp_path / "config.json").write_text(json.dumps(raw))
    found = read_config(tmp_path).values
    assert (found["num_hidden_layers"], found["text_config"], found["vision_config"]) == (2, text, vision)
    for key, cause in (("hidden_size", "text_config.hidden_size is 8"), ("rope_theta", "banana")):
        with pytest.raises(InputError, match=cause):
            found.get(key)
