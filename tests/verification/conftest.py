import functools
import itertools
import json
import shutil

import pytest
from folder_tools import GOLDEN, config_of, rewrite, source_of
from safetensors.torch import load_file, save_file

from weightsmith import verify
from weightsmith.conversion.api import convert
from weightsmith.verification.record import record_golden


class Workshop:
    """Hands out damaged copies of correct conversions, as another tool would leave them: with no manifest."""

    def __init__(self, root):
        self.root, self.numbers = root, itertools.count()
        self.converted, self.golden = functools.cache(self._converted), functools.cache(self._golden)

    def _converted(self, case, layout, tp):
        if layout == "hf":
            return source_of(case)
        convert(source_of(case), self.root / f"{case}-{layout}-{tp}", to=layout, tp=tp)
        return self.root / f"{case}-{layout}-{tp}"

    def _golden(self, case, kind="recorded"):
        """`recorded` by us, `states` with hidden.{i}, or `logits` alone."""
        file, expected = self.root / f"{case}-{kind}.safetensors", GOLDEN / case / "expected.safetensors"
        if kind == "recorded":
            record_golden(source_of(case), file, tokens=24)
        if kind == "logits":
            save_file({name: load_file(expected)[name] for name in ("input_ids", "logits")}, file)
        return expected if kind == "states" else file

    def copy(self, case, edit=None, *, layout="vllm", tp=1, rank=0, config=None, manifest=False):
        folder = shutil.copytree(self.converted(case, layout, tp), self.root / f"copy-{next(self.numbers)}")
        if not manifest:
            (folder / "weightsmith.json").unlink(missing_ok=True)
        if edit:
            rewrite(sorted(folder.glob("*.safetensors"))[rank], edit)
        if config:
            (folder / "config.json").write_text(json.dumps(config_of(folder) | config))
        return folder

    def verify(self, case, edit=None, *, golden="recorded", layout="vllm", **damage):
        return verify(self.copy(case, edit, layout=layout, **damage), golden=self.golden(case, golden), layout=layout)


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("workshop"))
