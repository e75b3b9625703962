"""Random valid specs give kernels that agree with the reference."""

import pytest

from properties.kernels import check_seeds
from properties.schedules import schedule_seed


@pytest.mark.parametrize("first", [0, 15])
def test_kernels_agree_with_the_reference(first, tmp_path):
    failures, idle = check_seeds(range(first, first + 15), tmp_path)
    if failures:
        pytest.fail("\n".join(map(str, failures)), pytrace=False)
    assert len(idle) <= 1, "too many specs gave nothing to compare"


def test_every_scheduler_takes_them(tmp_path):
    failures = [failure for seed in range(100, 200) if (failure := schedule_seed(seed, tmp_path))]
    assert not failures, "\n".join(failures)
