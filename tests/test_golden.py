"""The release gate on every case of golden/, a folder to a test so that the processes can share them."""

from pathlib import Path

import pytest
from folder_tools import GOLDEN

from weightsmith import check
from weightsmith.gate.folders import find_cases
from weightsmith.gate.rendering import render_text

FOLDERS = sorted({Path(case.source).parent for case in find_cases(GOLDEN)})


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.relative_to(GOLDEN).as_posix())
def test_each_target_equals_the_engines_and_verifies(folder):
    result = check(folder)
    assert result.status == "pass", render_text(result)
