"""Which container holds a checkpoint's weights, and in which files. From names alone."""

from collections.abc import Sequence

from weightsmith.checkpoint.containers.container import Container
from weightsmith.checkpoint.containers.distributed import METADATA_NAME, Distributed, DistributedShards
from weightsmith.checkpoint.containers.fsdp import FsdpRanks
from weightsmith.checkpoint.containers.gguf import Gguf
from weightsmith.checkpoint.containers.megatron import COMMON_NAME, Megatron
from weightsmith.checkpoint.containers.model_parallel import ModelParallelFiles
from weightsmith.checkpoint.containers.rank_files import RankFiles
from weightsmith.checkpoint.containers.shards import PICKLES, SAFETENSORS, Shards
from weightsmith.checkpoint.containers.zero import Zero
from weightsmith.checkpoint.side_files import TRAINER_FILE
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

CONTAINERS: list[Container] = [
    Shards("adapter_model", (SAFETENSORS,)),
    Shards("adapter_model", PICKLES),
    RankFiles(),
    DistributedShards(),
    Shards("model", (SAFETENSORS,)),
    Shards("", (SAFETENSORS,)),
    FsdpRanks(),
    Shards("pytorch_model", PICKLES),
    Megatron(),
    Distributed(),
    Zero(),
    Shards("", (SAFETENSORS,), consolidated=True),
    ModelParallelFiles(),
    Shards("", PICKLES, consolidated=True),
    Gguf(),
]
"""The first that claims a folder's files opens it."""


def claimed(names: Sequence[str], location: str) -> tuple[Container, list[str]] | None:
    top = [name for name in names if "/" not in name and not name.startswith("._")]
    weights = [name for name in top if not TRAINER_FILE.fullmatch(name)]
    if METADATA_NAME not in top and any(name.endswith(".distcp") for name in top):
        weights = [name for name in weights if name != COMMON_NAME]  # What is wrong is the lost metadata.
    for container in CONTAINERS:  # ZeRO alone keeps weights in the optimizer's files.
        if files := container.claims(top if isinstance(container, Zero) else weights, location):
            return container, files
    return None


def container_of_folder(names: Sequence[str], location: str) -> tuple[Container, list[str]]:
    if found := claimed(names, location):
        return found
    raise _no_weights(names, location)


def container_of_file(name: str, location: str) -> Container:
    """A file with an unknown ending is read as safetensors, whose header check says what else it may be."""
    takers = [container for container in CONTAINERS if container.takes(name)]
    if container := min(takers, key=lambda each: isinstance(each, Shards), default=None):  # Those go by endings alone.
        return container
    if name.endswith((".json", ".distcp")):
        raise InputError(f"{location}: is not a file of weights on its own. Give its folder.")
    if name.endswith((".txt", ".md", ".yaml", ".yml", ".py", ".log", ".jinja")):
        raise InputError(f"{location}: is no file of weights. Give a folder, *.safetensors, *.pt or *.gguf.")
    return Shards("", (SAFETENSORS,))


def _no_weights(names: Sequence[str], location: str) -> InputError:
    inner = [name.partition("/") for name in names if "/" in name]
    subfolders = sorted({folder for folder, _, file in inner if any(each.takes(file) for each in CONTAINERS)})
    if any(name.endswith(".distcp") and "/" not in name for name in names):
        advice = f"Its *.distcp files need the hidden file {METADATA_NAME}, which is written last."
    elif any(name.endswith("/model_optim_rng.pt") for name in names):
        advice = (
            "It is in Megatron's older `torch` format, and only torch_dist is read. Load it in Megatron, and save it "
            "with --ckpt-format torch_dist."
        )
    elif subfolders:
        advice = f"These subfolders hold weights; give one of them: {listing(subfolders, 20)}."
    else:
        advice = (
            "Expected *.safetensors, PyTorch *.bin or *.pt, *.gguf, or a distributed checkpoint; "
            f"found {listing(names) or 'nothing'}."
        )
    return InputError(f"{location}: holds no weights. {advice}")
