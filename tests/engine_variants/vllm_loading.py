"""Has vLLM's default loader read a source, and its sharded_state writer save the result. No kernel runs."""

import contextlib
import re

from engine_variants import cpu_vllm  # noqa: F401

# isort: split
import torch
from vllm import EngineArgs, distributed
from vllm.config import set_current_vllm_config
from vllm.model_executor.kernels.linear.scaled_mm.cpu import CPUFp8BlockScaledMMKernel
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as plain_experts
from vllm.model_executor.layers.fused_moe.config import FusedMoEConfig
from vllm.model_executor.layers.fused_moe.experts import cpu_moe
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.quantization import fp8
from vllm.model_executor.model_loader import DefaultModelLoader, ShardedStateLoader
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models.utils import _model_to_pp_missing_layer_names
from vllm.utils.torch_utils import set_default_torch_dtype

OPTIONAL_SCALE = re.compile(r"\.(q|k|v|prob)_scale$")


def accept_any_model():
    """The CPU's kernels refuse FP8, ungated experts and odd widths, none of which matters for loading."""
    plain = plain_experts.UnquantizedMoeBackend.CPU, cpu_moe.CPUUnquantizedExperts
    plain_experts.select_unquantized_moe_backend = lambda *_, **__: plain
    fp8.select_fp8_moe_backend = lambda *_, **__: (Fp8MoeBackend.CPU, cpu_moe.CPUExpertsFp8)
    CPUFp8BlockScaledMMKernel.is_supported = staticmethod(lambda *_, **__: (True, None))
    CPUFp8BlockScaledMMKernel.can_implement = staticmethod(lambda *_, **__: (True, None))
    complete = FusedMoEConfig.__post_init__

    def complete_even_if_ungated(config):
        with contextlib.nullcontext() if config.is_act_and_mul else contextlib.suppress(NotImplementedError):
            complete(config)

    FusedMoEConfig.__post_init__ = complete_even_if_ungated


def join_ranks(count, rank, meeting_file):
    distributed.init_distributed_environment(count, rank, meeting_file.as_uri(), rank, "gloo")


@torch.no_grad()
def load_and_save(source, split, out):
    draft = {"method": "mtp", "num_speculative_tokens": 1} if split.layout == "vllm-mtp" else None
    config = EngineArgs(
        model=str(source),
        dtype="bfloat16",
        enable_expert_parallel=split.ep,
        enforce_eager=True,
        max_model_len=16,
        pipeline_parallel_size=split.pp,
        skip_tokenizer_init=True,
        speculative_config=draft,
        tensor_parallel_size=split.tp,
        use_tqdm_on_load=False,
    ).create_engine_config()
    wanted = config.speculative_config.draft_model_config if draft else config.model_config
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        distributed.destroy_model_parallel()
        distributed.initialize_model_parallel(split.tp, split.pp)
        _model_to_pp_missing_layer_names.clear()  # Keyed by id(model), which the next model may reuse.
        model = initialize_model(config, model_config=wanted)
        for name, weight in model.named_parameters():
            if not OPTIONAL_SCALE.search(name):
                weight.fill_(torch.nan)
        DefaultModelLoader(config.load_config).load_weights(model, wanted)
        for name, weight in model.named_parameters():
            if weight.float().isnan().any():
                raise ValueError(f"the loader left {name} unfilled")
        ShardedStateLoader.save_model(model, str(out))
