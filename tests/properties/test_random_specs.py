"""Random valid specs give kernels that agree with the reference."""

from contextlib import nullcontext

import pytest

from properties.kernels import Settings, check_seeds
from properties.schedules import schedule_seed
from support import quick_compiler


@pytest.mark.parametrize(
    ("seeds", "any_schedule", "compiler"),
    [
        (range(3), False, nullcontext),
        (range(3, 9), False, quick_compiler),
        (range(9, 15), True, quick_compiler),
    ],
    ids=["optimised", "default schedules", "any schedule"],
)
def test_kernels_agree_with_the_reference(seeds, any_schedule, compiler, tmp_path):
    with compiler():
        failures, idle = check_seeds(seeds, tmp_path, Settings(any_schedule=any_schedule, quick=True))
    if failures:
        pytest.fail("\n".join(map(str, failures)), pytrace=False)
    assert len(idle) <= 1, "too many specs gave nothing to compare"


def test_every_scheduler_keeps_the_ir_valid(tmp_path):
    failures = [
        failure for seed in range(100, 116) if (failure := schedule_seed(seed, tmp_path, validates=True))
    ]
    assert not failures, "\n".join(failures)
