import pytest

from tests import campaign


@pytest.mark.parametrize(
    "seed", [*range(1, 26), 20359, 20495, 30389, 30435, 30977, 31436, 61375, 90755, 100072]
)
def test_no_status_is_untrue(seed):
    X, y, options, faults = campaign.problem(seed, largest=12_000 if seed < 26 else 40_000)
    assert campaign.verdict(X, y, options)[0] in ("converged", "separated"), faults
