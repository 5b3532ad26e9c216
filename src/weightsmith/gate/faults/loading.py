"""Faults that leave the judged weights right, and make a loader read something else or nothing."""

import codecs

import numpy as np
from safetensors.numpy import save

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.writers.safetensors import INDEX_NAME
from weightsmith.gate.faults.settings import set_key
from weightsmith.gate.faults.specimen import Damage, Specimen, require


def _older_weights(s: Specimen) -> bytes:
    require(s.layout == HF)
    name = s.choose(s.matrices())
    return save({name: np.zeros_like(s.read(name))}, {"format": "pt"})


def leave_old_single_file(s: Specimen) -> Damage:
    return Damage(files={"model.safetensors": _older_weights(s)})


def point_at_other_weights(s: Specimen) -> Damage:
    return Damage(files={"old.safetensors": _older_weights(s)}) | set_key(s, "transformers_weights", "old.safetensors")


def lose_index(s: Specimen) -> Damage:
    require(s.layout == HF)
    return Damage(files={INDEX_NAME: None})


def mark_config(s: Specimen) -> Damage:
    require(s.layout == HF or s.checkpoint.rank_files)
    return Damage(files={CONFIG_NAME: codecs.BOM_UTF8 + s.checkpoint.config.text})
