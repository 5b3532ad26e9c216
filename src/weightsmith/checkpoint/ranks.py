"""How a model is spread over processes. This only describes it: who holds what is for each side to work out."""

from msgspec import Struct

from weightsmith.support.errors import InputError

MAX_RANKS = 256
MAX_REDUNDANT_EXPERTS = 4096


class Rank(Struct, frozen=True):
    tensor: int = 0
    stage: int = 0


ONLY_RANK = Rank()


class Parallelism(Struct, frozen=True):
    """Fields are named like the options of `convert`."""

    tp: int = 1
    pp: int = 1
    ep: bool = False
    redundant_experts: int = 0

    @property
    def ranks(self) -> tuple[Rank, ...]:
        """Stage by stage, which is the order of every list of ranks."""
        return tuple(Rank(tensor, stage) for stage in range(self.pp) for tensor in range(self.tp))

    @property
    def flags(self) -> str:
        given = {
            f"--tp {self.tp}": self.tp > 1,
            f"--pp {self.pp}": self.pp > 1,
            "--ep": self.ep,
            f"--redundant-experts {self.redundant_experts}": self.redundant_experts,
        }
        return " ".join(flag for flag, wanted in given.items() if wanted)

    def place(self, rank: Rank) -> str:
        """` on rank 1 in stage 0`, to follow a tensor's name; empty where there is one rank."""
        return (f" on rank {rank.tensor}" if self.tp > 1 else "") + (f" in stage {rank.stage}" if self.pp > 1 else "")

    def checked(self) -> "Parallelism":
        for flag, count, least, most in (
            ("--tp", self.tp, 1, MAX_RANKS),
            ("--pp", self.pp, 1, MAX_RANKS // max(self.tp, 1)),
            ("--redundant-experts", self.redundant_experts, 0, MAX_REDUNDANT_EXPERTS),
        ):
            if not least <= count <= most:
                raise InputError(f"{flag}: expected {least} to {most}, found {count}")
        if self.redundant_experts and not self.ep:
            raise InputError("--redundant-experts gives spare slots to ranks that hold whole experts: add --ep")
        return self


SINGLE = Parallelism()
