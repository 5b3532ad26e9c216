"""Which of a folder's files are its weights, which are carried over, and which are left. From names alone."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.manifest import MANIFEST_NAME
from weightsmith.support.errors import InputError
from weightsmith.support.folding import spans

SAFETENSORS = ".safetensors"
PICKLES = (".bin", ".pt", ".pth", ".ckpt")
INDEX = ".index.json"
METADATA_NAME = ".metadata"
RANK_FILE = re.compile(r"model-rank-(0|[1-9][0-9]{0,5})-part-(.*)\.safetensors")

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})-of-([0-9]{1,9})(\.[a-z]+)")
_ADAPTER = re.compile(r"adapter_(config\.json|model\.(safetensors|bin))")
_TRAINER_STATE = re.compile(
    r"(optimizer|scheduler|lr_scheduler|scaler|rng_state|random_states|training_args|trainer_state|zero_to_fp32)"
    r"([-_.].*)?|.*optim_states\.pt"
)
_TOKENIZER = re.compile(
    r"((\w+_)?tokenizer(_config)?\.(json|jsonl)|(added_tokens|special_tokens_map)\.(json|txt)|tokenizer\.model\.v\w+|[^/]*\.(tiktoken|spm|model)|tekken\.json"
    r"|(vocab|merges)[^/]*\.(json|txt|bpe)|generation_config\.json|[^/]*processor_config\.json"
    r"|chat_template\.json|[^/]*\.jinja|(additional_)?chat_templates/[^/]*\.jinja)"
)
_CODE_AND_PAPERS = re.compile(r"[^/]*\.py|(?i:(readme|licen[sc]e|notice|copying|use_policy)[^/]*)")


class Selection(Struct, frozen=True):
    kind: Literal["ranks", "index", "files", "distributed"]
    files: list[str]
    rivals: Sequence[str] = ()
    """Unindexed safetensors beside the chosen ones: harmless unless they hold the same names."""


def select_weights(names: Sequence[str], location: str) -> Selection:
    top = [name for name in names if "/" not in name and not name.startswith("._")]
    if adapter := [name for name in top if _ADAPTER.fullmatch(name)]:
        raise adapter_error(location, adapter[0])
    top = [name for name in top if not _TRAINER_STATE.fullmatch(name)]
    if ranks := [name for name in top if RANK_FILE.fullmatch(name)]:
        return Selection("ranks", ranks)
    # `consolidated.*` is the same model under other names, so it counts only where there is nothing else.
    usual = [name for name in top if not name.startswith("consolidated")]
    for pool, stem, suffixes in (
        (usual, "model", (SAFETENSORS,)),
        (usual, "", (SAFETENSORS,)),
        (usual, "pytorch_model", PICKLES),
        (top, METADATA_NAME, (METADATA_NAME,)),
        (top, "", (SAFETENSORS,)),
        (top, "", PICKLES),
    ):
        if selection := _select(pool, stem, suffixes, location):
            return selection
    raise _no_weights(names, location)


def _select(names: list[str], stem: str, suffixes: tuple[str, ...], location: str) -> Selection | None:
    ours = [name for name in names if name.startswith(stem) and name.removesuffix(INDEX).endswith(suffixes)]
    if ours == [METADATA_NAME]:
        return Selection("distributed", ours)
    if indexes := [name for name in ours if name.endswith(INDEX)]:
        plain = [name for name in indexes if name == f"{stem}{suffixes[0]}{INDEX}"] or indexes
        if len(plain) > 1:
            raise InputError(f"{location}: has several indexes: {', '.join(plain)}. Give the one you mean.")
        return Selection("index", plain)
    if not ours:
        return None
    _check_numbering(ours, location)
    rivals = [name for name in names if name.endswith(SAFETENSORS) and name not in ours]
    return Selection("files", ours, rivals)


def _check_numbering(files: list[str], location: str) -> None:
    sets: dict[tuple[str, str, str], list[str]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, files)):
        sets.setdefault((match[1], match[3], match[4]), []).append(match[2])
    for (stem, total, suffix), digits in sets.items():
        found = set(map(int, digits))
        first = 0 if 0 in found and int(total) not in found else 1
        if len(found) != int(total) or max(found) != int(total) - 1 + first:
            absent = (n for n in range(first, int(total) + first) if n not in found)
            gaps = [f"{stem}{n:0{len(digits[0])}}-of-{total}{suffix}" for n, _ in zip(absent, range(20), strict=False)]
            raise InputError(
                f"{location}: has shards {spans(found)} of {int(total)} and no index. "
                + (f"Missing: {', '.join(gaps)}. Download the rest." if gaps else "Remove those that are stale.")
            )


def _no_weights(names: Sequence[str], location: str) -> InputError:
    endings = (SAFETENSORS, *PICKLES, METADATA_NAME)
    subfolders = sorted({name.partition("/")[0] for name in names if "/" in name and name.endswith(endings)})
    if any(name.endswith(".distcp") and "/" not in name for name in names):
        advice = f"Its *.distcp files need the hidden file {METADATA_NAME}, which is written last."
    elif subfolders:
        advice = f"These subfolders hold weights; give one of them: {listing(subfolders, 20)}."
    else:
        advice = (
            "Expected *.safetensors, PyTorch *.bin or *.pt, or a distributed checkpoint; "
            f"found {listing(names) or 'nothing'}."
        )
    return InputError(f"{location}: holds no weights. {advice}")


def adapter_error(location: str, evidence: str) -> InputError:
    return InputError(
        f"{location}: holds a LoRA or other PEFT adapter that is not merged ({evidence}). "
        "Merge it into its base model with peft's merge_and_unload(), and use the saved result."
    )


def select_side_files(names: Sequence[str], *, whole_folder: bool) -> list[str]:
    """A lone file's folder may be anybody's, so its code and papers count only beside a config."""
    patterns = (_TOKENIZER, _CODE_AND_PAPERS) if whole_folder or CONFIG_NAME in names else (_TOKENIZER,)
    return [
        name
        for name in names
        if any(pattern.fullmatch(name) for pattern in patterns)
        and not name.startswith(".")
        and not _TRAINER_STATE.fullmatch(name)
    ]


def ignored(names: Sequence[str], used: set[str]) -> list[str]:
    """What is neither read nor carried, with unused subfolders as one entry each."""
    used_folders = {name.partition("/")[0] for name in used if "/" in name}
    left = []
    for name in names:
        head, slash, _ = name.partition("/")
        if name in used or name in (CONFIG_NAME, MANIFEST_NAME) or name.startswith("."):
            continue
        if head not in used_folders:
            left.append(head + slash)
        elif not any(other.startswith(f"{name}/") for other in used):
            left.append(name)
    return list(dict.fromkeys(left))


def listing(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
