"""Import this before vLLM: it keeps the engine on this machine's CPU, on loopback, and quiet."""

import os

os.environ.update(
    CUDA_VISIBLE_DEVICES="",
    DO_NOT_TRACK="1",
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    OMP_NUM_THREADS="1",
    TRITON_INTERPRET="1",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_LOGGING_LEVEL="ERROR",
    VLLM_NO_USAGE_STATS="1",
    VLLM_TARGET_DEVICE="cpu",
)

import torch

# PyPI's torchvision has no operators for a CPU build of torch, and fails to import unless these two exist.
boxes_schema = "(Tensor boxes, Tensor scores, float threshold) -> Tensor"
torch.library.define("torchvision::nms", boxes_schema)
torch.library.define("torchvision::qnms", boxes_schema)

import transformers  # noqa: E402
import vllm  # noqa: E402
from vllm.model_executor.models import registry  # noqa: E402

registry._run_in_subprocess = lambda look_up: look_up()  # Saves starting an interpreter for each model class.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VERSIONS = {"vllm": vllm.__version__, "transformers": transformers.__version__, "torch": torch.__version__}
