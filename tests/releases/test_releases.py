import json
from pathlib import Path

import pytest
from releases.exercise import exercise


@pytest.mark.parametrize(
    "record", sorted(Path(__file__).parent.glob("*/expected.json")), ids=lambda p: p.parent.name
)
def test_what_a_release_stored_still_opens_under_the_same_names(record, tmp_path):
    expected, found = json.loads(record.read_text()), exercise(record.parent, tmp_path)
    assert found["names"] == expected["names"]
    for name, numbers in expected["numbers"].items():
        assert found["numbers"][name] == pytest.approx(numbers, rel=1e-3, abs=1e-3), name
