"""Records vLLM's logits and parameters for `tests/config_branches.py`, on a CPU, in an environment that has vLLM.

    TRITON_INTERPRET=1 python tests/reference/vllm_branches/record.py step alice mimo    # vLLM 0.35.0
    TRITON_INTERPRET=1 python tests/reference/vllm_branches/record.py plamo              # vLLM 0.26.0

vLLM reads the config, builds the model, loads the source and runs it in float32. No engine starts, so its attention
kernel, which needs a cache, is replaced by torch's under the scale and window that vLLM chose.
"""

# ruff: noqa: E402
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1")
os.environ.update(HF_HUB_OFFLINE="1", VLLM_TARGET_DEVICE="cpu", VLLM_LOGGING_LEVEL="ERROR", CUDA_VISIBLE_DEVICES="")
sys.path.insert(0, str(Path(__file__).parents[2]))

import torch
from config_branches import BRANCHES, INNER, TOKENS, WIDTH, digest, write_source
from safetensors.torch import load_file, save_file

for operator in ("nms", "qnms"):  # vLLM imports torchvision, whose own operators do not load beside a CPU torch.
    torch.library.define(f"torchvision::{operator}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

import transformers
import vllm
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.model_loader import DefaultModelLoader, ShardedStateLoader
from vllm.model_executor.model_loader.utils import initialize_model, process_weights_after_loading
from vllm.model_executor.models import registry


def attend(layer, q, k, v, **_):
    q, k, v = (x.reshape(len(x), -1, layer.head_size).transpose(0, 1) for x in (q, k, v))
    count = q.shape[1]
    mask = torch.ones(count, count, dtype=torch.bool).tril().triu(1 - (layer.sliding_window or count))
    mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=layer.impl.scale, enable_gqa=True)
    return mixed.transpose(0, 1).flatten(1)


def register_configs():
    """These classes ship in each checkpoint's own code. The stand-ins hold the file's values."""

    class WithRope(transformers.PretrainedConfig):
        rope_parameters: dict | None = None
        max_position_embeddings: int = 0

    for kind, base in {"alice_ai": WithRope, "plamo2": WithRope, "mimo": transformers.Qwen2Config}.items():
        transformers.AutoConfig.register(kind, type(kind, (base,), {"model_type": kind}), exist_ok=True)


def run(source, forward=True):
    """The digest of the parameters as they are loaded, and the logits."""
    options = {"dtype": "float32", "max_model_len": 32, "skip_tokenizer_init": True, "enforce_eager": True}
    config = EngineArgs(model=str(source), use_tqdm_on_load=False, **options).create_engine_config()
    with set_current_vllm_config(config):
        distributed.destroy_model_parallel()
        distributed.initialize_model_parallel()
        model = initialize_model(config)
        DefaultModelLoader(config.load_config).load_weights(model, config.model_config)
        held = digest(ShardedStateLoader._filter_subtensors(model.state_dict()))
        if not forward:
            return held, None
        # The CPU backend discards a linear layer's weight once it is packed, and AliceAI reads these directly.
        kept = {module: module.weight for name, module in model.named_modules() if name.endswith("res_proj")}
        process_weights_after_loading(model, config.model_config, torch.device("cpu"))
        for module, weight in kept.items():
            module.weight = weight
        for router in (module.router for module in model.modules() if hasattr(module, "router")):
            if router.scoring_func == "softmax":  # Unlike the GPU's, the CPU's router takes a bias only by groups.
                router.use_grouped_topk, router.num_expert_group, router.topk_group = True, 1, 1
        with set_forward_context(None, config):
            hidden = model(TOKENS[0], torch.arange(TOKENS.shape[1]))
        return held, model.compute_logits(hidden)[None].contiguous()


def with_idle_shared_expert(folder, branch):
    """vLLM routes wrongly where there is no shared expert, so the logits come from one whose output is zero."""
    file = write_source(folder, branch, shared_expert_intermediate_size=INNER) / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    for at in [name.removesuffix("_gate.weight") for name in tensors if "shared_expert_gate" in name]:
        tensors |= {f"{at}.{part}_proj.weight": torch.zeros(INNER, WIDTH) for part in ("gate", "up")}
        tensors[f"{at}.down_proj.weight"] = torch.zeros(WIDTH, INNER)
    save_file(tensors, file)
    return folder


def record(family, work):
    logits, about = {}, {"vllm": vllm.__version__, "transformers": transformers.__version__}
    for branch in (name for name in BRANCHES if name.startswith(family)):
        idle = BRANCHES[branch][0].get("shared_expert_intermediate_size") == 0
        about[branch], logits[branch] = run(write_source(work / branch, branch), forward=not idle)
        if idle:
            logits[branch] = run(with_idle_shared_expert(work / f"{branch}-idle", branch))[1]
        assert logits[branch].isfinite().all(), f"{branch}: vLLM left a parameter unfilled"
    save_file(logits, Path(__file__).with_name(f"{family}.safetensors"), about)


def main(families):
    register_configs()
    with (
        tempfile.TemporaryDirectory() as work,
        torch.no_grad(),
        mock.patch.object(Attention, "forward", attend),
        mock.patch.object(registry, "_run_in_subprocess", lambda inspect: inspect()),  # Only for speed.
    ):
        distributed.init_distributed_environment(1, 0, f"file://{work}/store", 0, "gloo")
        for family in families:
            record(family, Path(work))


if __name__ == "__main__":
    main(sys.argv[1:])
