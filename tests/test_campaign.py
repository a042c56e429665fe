import pytest

from tests import campaign

HARD = 20359, 20495, 30389, 30435, 30977, 31436, 61375, 90755, 100072, 110308, 210405, 302925
HARD += 411621, 411921, 421593, 422357


@pytest.mark.parametrize("seed", [*range(1, 26), *HARD])
def test_no_status_is_untrue(seed):
    X, y, options, faults = campaign.problem(seed, largest=12_000 if seed < 26 else 40_000)
    assert campaign.verdict(X, y, options)[0] in ("converged", "separated"), faults


def test_rounding_does_not_excuse_a_column_that_l1_holds_at_zero():
    X, y, options, faults = campaign.problem(100127)
    assert "polynomial" in faults
    assert campaign.verdict(X, y, options | {"max_iter": 700})[0].islower()
