import pytest

from tests.chaos.drive import drive


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_nothing_runs_twice_or_is_missed_when_a_server_a_worker_and_redis_are_killed(
    tmp_path, postgres, redis
):
    tally = drive(tmp_path, postgres, redis, stories=120, faults=3)
    assert tally["done"] >= 80
    assert tally["connections lost or refused"] > 0
