import pytest

from tests.chaos.checker import violations
from tests.chaos.play import play_all
from tests.chaos.scenarios import SABOTAGED, scenario
from tests.chaos.stage import staged


@pytest.fixture
def stage(kube, tmp_path):
    with staged(kube, tmp_path) as running:
        yield running


@pytest.mark.timeout(600)
def test_a_short_slice_keeps_the_guarantees(stage):
    records = list(play_all(stage, [scenario(1, number) for number in (1, 2)], at_once=2))
    print(*records, sep="\n")
    assert any(record["faults"] for record in records)
    assert [violation for record in records for violation in violations(record)] == []


@pytest.mark.slow
def test_the_checker_notices_each_guarantee_that_is_broken_on_purpose(stage):
    records = play_all(stage, SABOTAGED.values(), at_once=3)
    found = {record["name"]: {guarantee for guarantee, _ in violations(record)} for record in records}
    assert found == {guarantee: {guarantee} for guarantee in SABOTAGED}
