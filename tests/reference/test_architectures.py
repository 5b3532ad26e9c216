"""A sample of benchmarks/architectures.py: one architecture for each kind of input, or of trouble."""

from contextlib import suppress

import pytest
import transformers
from shrinking import shrink
from sweeping import Undecided, examine, plant_fault

from weightsmith import InputError, verify
from weightsmith.verification.record import record_golden

SAMPLE = {
    "llava": "reads the states that hooks collect from its tower",
    "qwen3_vl_vision": "takes patches as its hidden states",
    "pix2struct": "takes patches with their places, and a decoder's tokens",
    "blip-2": "has a placeholder for each query",
    "flaubert": "fills a cache unasked",
    "lxmert": "needs the features and boxes of regions",
    "canine": "has no vocabulary",
    "musicgen_decoder": "takes a row of tokens for each codebook",
    "speecht5_hifigan": "takes a spectrogram",
    "time_series_transformer": "takes a series with lags",
    "decision_transformer": "takes a trajectory",
    "switch_transformers": "casts its router as it runs",
    "ernie4_5_vl_moe": "deals one list of experts to two parameters",
    "nemotron_asr_streaming_encoder": "negates its attention mask",
    "pp_lcnet_v3": "gives rows that all but cancel",
    "mllama": "masks otherwise in its fused attention, which an ordinary load takes",
    "chameleon": "masks some of its logits in place",
    "gemma4_audio": "saves limits that are infinite",
    "pe_audio_encoder": "sets cuDNN's flags",
}


def tiny(model_type, folder):
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this release of transformers has no {model_type}")
    return shrink(model_type, folder)


@pytest.mark.sweep(keep=lambda model_type: model_type not in ("pp_lcnet_v3", "chameleon"))  # The slowest by far.
@pytest.mark.parametrize("model_type", SAMPLE, ids=[f"{name} {what}" for name, what in SAMPLE.items()])
def test_it_runs_as_an_ordinary_load_does_and_a_fault_is_named(model_type, tmp_path):
    model = tiny(model_type, tmp_path / "source")
    assert not examine(model, tmp_path / "source", tmp_path)


def test_a_tied_head_takes_the_shape_of_the_embedding(tmp_path):
    model = tiny("ovis2", tmp_path / "source")
    assert model.config.hidden_size != model.config.text_config.hidden_size
    examine(model, tmp_path / "source", tmp_path)


def test_a_model_that_changes_its_weights_is_refused(tmp_path):
    tiny("rwkv", tmp_path / "source")
    with pytest.raises(InputError, match=r"RwkvForCausalLM cannot be run .* it changes rwkv\.blocks\.0"):
        record_golden(tmp_path / "source", tmp_path / "golden.safetensors")


def test_queries_picked_at_a_near_tie_are_no_alarm_and_hide_no_fault(tmp_path):
    model = tiny("rt_detr", tmp_path / "source")
    with suppress(Undecided):  # Which way the ties fall depends on the processor.
        examine(model, tmp_path / "source", tmp_path)
    planted = plant_fault(tmp_path / "source/model.safetensors")
    report = verify(tmp_path / "source", golden=tmp_path / "recorded.safetensors")
    assert (report.verdict, report.findings[0].tensor) == ("fail", planted)
