"""Works out a config from a trainer's settings, and keeps account of what they do not say or no config can."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.precision import commonest_dtype
from weightsmith.checkpoint.tensors import Table
from weightsmith.checkpoint.training import GIVE_CONFIG, DerivedConfig

MOST_LAYERS = 10_000
TOKEN_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
_FOR_TRAINING = ("router_aux_loss_coef", "router_jitter_noise", "output_router_logits")
_UNREAD = ("aux_loss_alpha", "seq_aux", "ep_size", "use_mrope", "is_llama_config", "rope_interleaved")
"""Published configs of these families have them, and their models in transformers read none."""
_MODEL_TYPES = {"Qwen3Moe": "qwen3_moe", "DeepseekV3": "deepseek_v3"}
_ABSENT: dict[str, Any] = {
    "rope_theta": 10_000,
    "rope_scaling": None,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "norm_topk_prob": False,
    "num_experts_per_tok": 8,
    "routed_scaling_factor": 2.5,
    "n_group": 8,
    "topk_group": 4,
    "sliding_window": None,
}
"""What transformers takes for a key that a config lacks, where no tensor's shape would show a mistake."""
_ABSENT_IN: dict[str, dict[str, Any]] = {
    "MistralForCausalLM": {"sliding_window": 4096},
    "MixtralForCausalLM": {"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_experts_per_tok": 2},
    "DeepseekV3ForCausalLM": {"norm_topk_prob": True},
}


class Derivation:
    """Nothing here raises, so that one message can name every setting that is in the way."""

    def __init__(self, path: Path, settings: Mapping[str, Any], spellings: Mapping[str, str] | None = None) -> None:
        """`settings` are plain values. `spellings` gives the file's own name for some of them, for messages."""
        self.path, self.settings, self._spellings = path, settings, spellings or {}
        self.config: dict[str, Any] = {"hidden_act": "silu", "sliding_window": None, "rope_scaling": None}
        self.warnings: list[str] = []
        """These hold under any config."""
        self.unstated = [*TOKEN_KEYS, *_FOR_TRAINING, *_UNREAD]
        self._notes: list[str] = []
        self._doubts: list[str] = []
        self._questions: list[str] = []
        self._refusals: list[str] = []
        self._unsure: set[str] = set()

    def said(self, name: str) -> str:
        value = self.settings.get(name)
        return f"{self._spellings.get(name, name)} is {'not set' if value is None else json.dumps(value)[:80]}"

    def size(self, name: str, key: str = "", default: int | None = None, most: int = 1 << 31) -> int:
        """A positive integer, which becomes the config's `key`. If there is none, it is asked for."""
        value = default if self.settings.get(name) is None else self.settings[name]
        return int(self._checked(name, key, value, type(value) is int and 0 < value <= most, "a size"))

    def number(self, name: str, key: str = "", default: float | None = None) -> float:
        value = default if self.settings.get(name) is None else self.settings[name]
        is_sound = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e30
        return float(self._checked(name, key, float(value) if is_sound and value else value, is_sound, "a number"))

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.settings.get(name)
        if value is not None and type(value) is not bool:
            self.refuse(name, "it must be true or false")
        return default if value is None else value is True

    def _checked(self, name: str, key: str, value: Any, is_sound: bool, kind: str) -> Any:
        if not is_sound:
            self.ask(name, f"the config needs {kind} for {key or 'it'}", key)
        value = value if is_sound else 1
        self.config.update({key: value} if key else {})
        return value

    def assume(self, key: str, value: Any, why: str, *, doubt: str = "") -> None:
        """With `doubt`, a wrong guess would change the logits."""
        self.config[key] = value
        self._unsure.add(key)
        self._notes.append(f"Assumed {key} = {json.dumps(value)}: {why}.")
        if doubt:
            self._doubts.append(doubt)

    def note(self, text: str) -> None:
        """Of the derived config, so it is not given where there is another."""
        self._notes.append(text)

    def ask(self, name: str, why: str, *keys: str) -> None:
        """For what a config that the user gives can settle."""
        self._questions.append(f"{self.said(name)}, and {why}")
        self._unsure.update(keys)

    def refuse(self, name: str, why: str) -> None:
        self._refusals.append(f"{self.said(name)}, and {why}")

    def finish(self, family: str, tensors: Table, given: Config | None) -> DerivedConfig:
        config = self._config(family, tensors)
        if self._refusals:
            found = "; ".join(dict.fromkeys(self._refusals))
            refusal = f"{self.path}: no model that it can be converted to computes the same: {found}."
            return DerivedConfig(given, refusal=refusal)
        if given is not None:
            warnings = [*self.warnings, *self._contradictions(config, given)]
            return DerivedConfig(given, warnings=warnings, completed=self._completed(config, given))
        if self._questions:
            found = "; ".join(dict.fromkeys(self._questions))
            return DerivedConfig(None, refusal=f"{self.path}: the config cannot be derived: {found}. {GIVE_CONFIG}")
        notes = [f"The config is derived from {self.path.name}, as {config.architecture}.", *self._notes]
        return DerivedConfig(config, notes, [*self.warnings, *self._doubts], unstated=tuple(self.unstated))

    def _config(self, family: str, tensors: Table) -> Config:
        names = {"architectures": [f"{family}ForCausalLM"], "model_type": _MODEL_TYPES.get(family, family.lower())}
        raw = {**self.config, **names, "dtype": LONG_NAME[commonest_dtype(tensors)]}
        # Null must be written only where an absent key means something else.
        needless = {"rope_scaling", *(["sliding_window"] if family in ("Llama", "DeepseekV3") else [])}
        return Config.of({k: raw[k] for k in sorted(raw) if raw[k] is not None or k not in needless}, self.path)

    def _completed(self, derived: Config, given: Config) -> Config:
        gaps, theirs = {*self._unsure, *self.unstated}, given.values.readable()
        raw = {key: value for key, value in derived.raw.items() if key not in gaps}
        return Config.of(raw | {key: theirs[key] for key in sorted(gaps & theirs.keys())}, self.path)

    def _contradictions(self, derived: Config, given: Config) -> Iterator[str]:
        ours, theirs = _in_effect(derived), _in_effect(given)
        stated = self.config.keys() - self._unsure - {*self.unstated, "max_position_embeddings"}
        if ours["rope_scaling"] and "rope_scaling" in self._unsure:  # Its kind is stated, though its numbers are not.
            ours["rope_scaling"] = {"rope_type": ours["rope_scaling"]["rope_type"]}
            stated.add("rope_scaling")
        for key in sorted(stated & ours.keys() & theirs.keys()):
            if not _agree(ours[key], theirs[key]):
                yield (
                    f"{given.path} gives {key} = {json.dumps(theirs[key])}, but by {self.path.name} the model was "
                    f"trained with {json.dumps(ours[key])}. The config's value is used"
                )


def _in_effect(config: Config) -> dict[str, Any]:
    values = config.values.readable()
    architecture = str(next(iter(names), "")) if isinstance(names := values.get("architectures"), list) else ""
    values = {**_ABSENT, **_ABSENT_IN.get(architecture, {}), **values}
    if not (architecture.startswith(("Mistral", "Mixtral")) or values.get("use_sliding_window")):
        values["sliding_window"] = None
    return values


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        return all(_agree(ours[key], theirs[key]) for key in ours.keys() & theirs.keys())
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs)
    return bool(ours == theirs)


def llama3_scaling(factor: float, low: float = 1.0, high: float = 4.0, context: int = 8192) -> dict[str, Any]:
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": context,
    }
