"""What libraries and trainers save beside a model's weights. Converting drops these, and verifying tolerates them."""

from weightsmith.support.globs import any_of, compiled

TRAINER_REASON = "training state is not part of the model"
_TRAINER_ROOTS = (
    "optim",
    "optimizer",
    "optimizers",
    "optimizer_states",
    "optimizer_state_dict",
    "scheduler",
    "scheduler_state_dict",
    "lr_scheduler",
    "lr_schedulers",
    "train_state",
    "dataloader",
    "callbacks",
    "ema",
    "model_ema",
    "rng_state",
    "frozen_param_fragments",
)
LEFTOVERS = {
    "rotary tables are computed from the config": (
        "**.rotary_emb.inv_freq",
        "**.rotary_emb.original_inv_freq",
        "**.rotary_emb.*_cached",
    ),
    "masks are computed as needed": ("**.self_attn.masked_bias", "**.causal_mask"),
    TRAINER_REASON: (
        *(f"{root}.**" for root in _TRAINER_ROOTS),
        *(f"**.state.**.{moment}" for moment in ("exp_avg*", "momentum_buffer", "step")),  # An optimizer by any name.
        *("rng_state", "n_averaged", "loss", "step", "global_step", "epoch"),
    ),
}
"""Name patterns, by the reason to leave them out."""

_TRAINER_STATE = any_of(LEFTOVERS[TRAINER_REASON])
ANY_LEFTOVER = any_of(pattern for patterns in LEFTOVERS.values() for pattern in patterns)


def is_trainer_state(name: str) -> bool:
    return bool(compiled(_TRAINER_STATE).fullmatch(name))


def is_leftover(name: str) -> bool:
    return bool(compiled(ANY_LEFTOVER).fullmatch(name))
