"""What a model needs besides its weights and config, which logits never test."""

from weightsmith.verification.evidence.side_files.facts import SideFacts, side_facts

__all__ = ["SideFacts", "side_facts"]
