"""Records the logits of vLLM's own draft model for the Step-3.5 golden case, as `record.py` does a main model's.

    TRITON_INTERPRET=1 python tests/reference/vllm_branches/record_draft.py    # vLLM 0.35.0

It is given the case's last hidden state, and at each position the next token.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import record
import torch
from safetensors.torch import load_file, save_file

CASE = Path(__file__).parents[3] / "golden" / "step3p5"


def draft_logits(source, tokens, hidden):
    options = {"dtype": "float32", "max_model_len": 128, "skip_tokenizer_init": True, "enforce_eager": True}
    speculation = {"method": "mtp", "num_speculative_tokens": 1}
    config = record.EngineArgs(model=str(source), speculative_config=speculation, **options).create_engine_config()
    own = config.speculative_config.draft_model_config
    with record.set_current_vllm_config(config):
        record.distributed.initialize_model_parallel()
        model = record.initialize_model(config, model_config=own)
        record.DefaultModelLoader(config.load_config).load_weights(model, own)
        record.process_weights_after_loading(model, own, torch.device("cpu"))
        with record.set_forward_context(None, config):
            states = [model(ids[1:], torch.arange(len(ids) - 1), h[:-1]) for ids, h in zip(tokens, hidden, strict=True)]
        return torch.stack([model.compute_logits(state) for state in states])


def main():
    expected, config = load_file(CASE / "expected.safetensors"), json.loads((CASE / "source/config.json").read_text())
    del config["auto_map"]
    with (
        tempfile.TemporaryDirectory() as work,
        torch.no_grad(),
        mock.patch.object(record.Attention, "forward", record.attend),
        mock.patch.object(record.registry, "_run_in_subprocess", lambda inspect: inspect()),
    ):
        record.distributed.init_distributed_environment(1, 0, f"file://{work}/store", 0, "gloo")
        source = shutil.copytree(CASE / "source", Path(work, "source"))
        (source / "config.json").write_text(json.dumps(config))
        logits = draft_logits(source, expected["input_ids"], expected[f"hidden.{config['num_hidden_layers'] - 1}"])
    versions = {"vllm": record.vllm.__version__, "transformers": record.transformers.__version__}
    save_file({"mtp_logits": logits.contiguous()}, Path(__file__).with_name("step-draft.safetensors"), versions)


if __name__ == "__main__":
    main()
