"""A step's folder of DeepSpeed ZeRO: which files it must have. The weights are the optimizer's master copies."""

import re
from collections.abc import Sequence

from weightsmith.checkpoint.containers.container import Opened, require_download
from weightsmith.checkpoint.containers.zero_names import RANK_STATES, WHOLE_MODEL_FILE, in_order, refuse_parallelism
from weightsmith.checkpoint.folders import Folder
from weightsmith.support.errors import InputError

_STATE_FILE = re.compile(r".*(model|optim)_states\.pt")
_REFUSED = {
    r"(layer_\d+_)?expert_\d+_mp_rank_.*|expp_rank_.*": "expert parallelism",
    r"layer_\d+-model.*": "pipeline parallelism",
    r"(.*_)?mp_rank_(?!00_)\d+_.*": "tensor or pipeline parallelism",
}


class Zero:
    def claims(self, names: Sequence[str], location: str) -> list[str]:
        files = list(filter(_STATE_FILE.fullmatch, names))
        for pattern, what in _REFUSED.items():
            if name := next((name for name in files if re.fullmatch(pattern, name)), None):
                refuse_parallelism(f"{location}/{name}", what)
        return [name for name in files if name == WHOLE_MODEL_FILE or RANK_STATES.fullmatch(name)]

    def takes(self, name: str) -> bool:
        return bool(RANK_STATES.fullmatch(name))

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        from weightsmith.checkpoint.containers.zero_joining import join_zero

        require_download(folder)
        if len(files) < len(self.claims(folder.names, folder.location)):
            raise InputError(f"{folder.location}/{files[0]}: holds one rank's pieces. Give its folder.")
        masters, models = (in_order(folder.location, files, kind) for kind in ("optim", "model"))
        if models and WHOLE_MODEL_FILE in files:
            raise InputError(
                f"{folder.location}: mixes the files of different saves: {WHOLE_MODEL_FILE} is of stage 1 or 2, and "
                f"{models[0]} of stage 3. Keep one set."
            )
        if not models and WHOLE_MODEL_FILE not in files:
            raise InputError(
                f"{folder.location}: lacks the file that names the weights: {WHOLE_MODEL_FILE}, or for stage 3 "
                "every rank's zero_pp_rank_*_model_states.pt. Copy it here."
            )
        return join_zero(folder.location, folder.fetch(models or [WHOLE_MODEL_FILE]), folder.fetch(masters))
