"""A published model, against transformers in float32."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from comparing import same_ids, same_logits, stops_at
from programs import Failure, LlamaCpp, weightsmith
from texts import TEXTS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = (
    "A lighthouse keeper wrote in his log every evening. He noted the wind, the height of the waves and the ships "
    "that passed. In winter there were few ships, so he described the birds instead, and after forty years the log "
    "had become the best record of seabirds on that coast. Why is it useful to scientists today?"
)
MOST_KL = {"Q8_0": 0.01, "Q4_K_M": 0.2}
"""Loose bounds, which show that a file runs sensibly; `verify` judges it."""


def checks(engine: LlamaCpp, scratch: Path) -> Iterator[tuple[str, Callable[[], str]]]:
    model = Published(engine, scratch)
    yield "SmolLM2, float32", model.unquantised
    yield "SmolLM2, --quantize q8_0", model.quantised_by_us
    yield "SmolLM2, llama-quantize Q4_K_M", partial(model.quantised_by_engine, "Q4_K_M")


class Published:
    def __init__(self, engine: LlamaCpp, scratch: Path) -> None:
        self._engine, self._scratch = engine, scratch

    def unquantised(self) -> str:
        from transformers import GenerationConfig

        file = self._converted("float32", "--dtype", "float32")
        texts = [*TEXTS, self._chat]
        results = [
            same_logits(self._engine.logits(file, self._ids), self._logits),
            same_ids(texts, self._engine.encode(file, texts), self._tokenizer(texts).input_ids),
            stops_at(self._engine.stops(file), GenerationConfig.from_pretrained(MODEL).eos_token_id),
        ]
        return ", ".join(results)

    def quantised_by_us(self) -> str:
        return self._near(self._converted("q8_0", "--quantize", "q8_0"), "Q8_0")

    def quantised_by_engine(self, kind: str) -> str:
        return self._near(self._engine.quantize(self._converted("bfloat16"), kind), kind)

    def _converted(self, name: str, *options: str) -> Path:
        file = self._scratch / f"published-{name}.gguf"
        weightsmith("convert", MODEL, file, *options)
        return file

    def _near(self, file: Path, kind: str) -> str:
        expected, found = _log_softmax(self._logits), _log_softmax(self._engine.logits(file, self._ids))
        divergence = (np.exp(expected) * (expected - found)).sum(-1).mean()
        if not divergence <= MOST_KL[kind]:
            raise Failure(f"KL is {divergence:.2g}, more than {MOST_KL[kind]}")
        return f"KL {divergence:.2g}"

    @cached_property
    def _tokenizer(self):
        from transformers import PreTrainedTokenizerFast

        # As tokenizer.json has it. AutoTokenizer picks GPT2Tokenizer, which drops that file's split at digits.
        return PreTrainedTokenizerFast.from_pretrained(MODEL)

    @cached_property
    def _chat(self) -> str:
        messages = [{"role": "user", "content": PROMPT}]
        return self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    @cached_property
    def _ids(self) -> list[int]:
        return self._tokenizer(self._chat).input_ids

    @cached_property
    def _logits(self) -> np.ndarray:
        import torch
        from transformers import AutoModelForCausalLM, logging

        logging.disable_progress_bar()
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="eager")
        with torch.no_grad():
            return model(torch.tensor([self._ids])).logits[0].numpy()


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    wide = logits.astype(np.float64)
    return wide - np.logaddexp.reduce(wide, axis=-1, keepdims=True)
