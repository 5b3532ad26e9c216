"""The kinds of fault, and a fault that shows in a folder's structure."""

from dataclasses import dataclass
from enum import StrEnum, auto

from weightsmith.reference.weight import Weight


class Mistake(StrEnum):
    """Reports give these, in lower case, as a finding's `fault`; so none may be renamed."""

    # Values in the wrong order or place.
    PARTS_SWAPPED = auto()
    INTERLEAVED = auto()
    TILED = auto()
    REVERSED = auto()
    ROPE_PERMUTATION = auto()
    TRANSPOSED = auto()
    EXPERT_ORDER = auto()
    EXCHANGED = auto()
    TP_SPLIT = auto()
    PACKING_ORDER = auto()
    GROUP_INDEX = auto()
    # Arithmetic.
    OFFSET = auto()
    SCALE = auto()
    SIGN = auto()
    INVERTED = auto()
    EXP_MISSING = auto()
    EXP_DOUBLED = auto()
    ZERO_POINTS = auto()
    SMOOTHING = auto()
    NOT_MERGED = auto()
    MERGED_TWICE = auto()
    WRONG_ALPHA = auto()
    # Values destroyed.
    DUPLICATE = auto()
    TIED_HEAD = auto()
    ZEROS = auto()
    NAN = auto()
    NARROWED = auto()
    SCALE_LOST = auto()
    BITS = auto()
    SMALL_CHANGE = auto()
    # The layout's rules broken.
    MISSING = auto()
    EXTRA = auto()
    MISNAMED = auto()
    DROPPED = auto()
    SHAPE = auto()
    DTYPE = auto()
    PADDING = auto()
    BUFFER = auto()
    UNEQUAL_SCALES = auto()
    SCALE_BLOCKS = auto()
    REPLICAS_DIFFER = auto()
    RANK_COUNT = auto()
    WRONG_STAGE = auto()
    # Files.
    CONFIG = auto()
    STALE_CONFIG = auto()
    STOP_TOKENS = auto()
    TOKENIZER = auto()
    CHAT_TEMPLATE = auto()
    SETTINGS = auto()
    SIDE_FILE = auto()
    UNLOADABLE = auto()
    OTHER_WEIGHTS = auto()
    EDITED = auto()

    UNKNOWN = auto()


@dataclass(frozen=True)
class Problem:
    tensor: str
    mistake: Mistake
    explanation: str
    weights: tuple[Weight, ...] = ()
    """The logical weights in that tensor."""
    unreadable: bool = False
    repair: str | None = None
    """What was done in memory so that the folder can still be run."""
    other: str | None = None
    key: str | None = None
    """The setting at fault, where `tensor` is the config."""
