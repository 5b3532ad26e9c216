"""A GGUF's tokenizer, read as its engine would read it, against the source's."""

from weightsmith.verification.checks.vocabulary.judging import judge_vocabulary

__all__ = ["judge_vocabulary"]
