"""Files as each released format wrote them. Add a folder for a new format; never regenerate an old one."""

from pathlib import Path

import pytest
from folder_tools import assert_same_bits, load

from weightsmith import check, convert, inspect


@pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name)
def test_released_files_still_open_whole(folder, tmp_path):
    assert check(folder / "release.yaml").exit_code == 0
    assert inspect(folder / "converted", digests=True).exit_code == 0
    convert(folder / "converted", tmp_path / "back", to="hf")
    assert_same_bits(load(tmp_path / "back"), load(folder / "source"))
    convert(folder / "source", tmp_path / "again", recipe=folder / "recipe.yaml", tp=2)
    for rank in ("model-rank-0-*", "model-rank-1-*"):
        assert_same_bits(load(tmp_path / "again", rank), load(folder / "converted", rank))
