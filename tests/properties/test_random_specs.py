"""Random valid specs give kernels that agree with the reference."""

import pytest

from properties.kernels import Settings, check_seeds
from properties.schedules import schedule_seed


@pytest.mark.parametrize(("first", "any_schedule"), [(0, False), (10, True)])
def test_kernels_agree_with_the_reference(first, any_schedule, tmp_path, quick_cc):
    settings = Settings(any_schedule=any_schedule, quick=True)
    failures, idle = check_seeds(range(first, first + 10), tmp_path, settings)
    if failures:
        pytest.fail("\n".join(map(str, failures)), pytrace=False)
    assert len(idle) <= 1, "too many specs gave nothing to compare"


def test_every_scheduler_keeps_the_ir_valid(tmp_path):
    failures = [
        failure for seed in range(100, 116) if (failure := schedule_seed(seed, tmp_path, validates=True))
    ]
    assert not failures, "\n".join(failures)
