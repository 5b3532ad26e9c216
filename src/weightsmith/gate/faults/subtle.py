"""Faults that no output shows: a last bit, a small update, and tensors that no equation reads."""

import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.specimen import Damage, Specimen, require


def flip_last_bit(s: Specimen) -> Damage:
    require(not (s.checkpoint.manifest and s.checkpoint.manifest.dequantized))  # Those were computed, not moved.
    name, place = s.choose(s.matrices()), s.random.random()

    def flipped(stored: Array) -> Array:
        bits = stored.reshape(-1).view(f"u{stored.itemsize}")
        bits[int(place * len(bits))] ^= 1
        return stored

    return s.edit(name, flipped)


def leave_update_unmerged(s: Specimen) -> Damage:
    noise = np.random.default_rng(s.random.getrandbits(32)).standard_normal

    def before(weight: Array) -> Array:
        return np.asarray(weight - noise((*weight.shape[:-1], 2)) @ noise((2, weight.shape[-1])) * weight.std() / 300)

    return s.compute(s.choose(s.matrices()), before)


def _late_tensor(s: Specimen) -> str:
    layers = s.setting("num_hidden_layers")
    return s.choose(s.weights(rf"^mtp\.|^model\.layers\.{layers}\."))


def change_late_layer(s: Specimen) -> Damage:
    return s.compute(_late_tensor(s), np.negative)


def drop_late_tensor(s: Specimen) -> Damage:
    return Damage({_late_tensor(s): None})
