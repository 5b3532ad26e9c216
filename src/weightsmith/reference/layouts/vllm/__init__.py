"""The parameters that vLLM holds in memory, which its `sharded_state` loader copies without a change."""

from weightsmith.reference.layouts.vllm.models import LAYOUTS

__all__ = ["LAYOUTS"]
