"""Random valid specs give device kernels that agree with the reference."""

import pytest

from properties.kernels import Settings, check_seeds


def test_kernels_agree_with_the_reference(device, tmp_path):
    failures, idle = check_seeds(range(6), tmp_path, Settings(device=device, quick=True))
    if failures:
        pytest.fail("\n".join(map(str, failures)), pytrace=False)
    assert len(idle) <= 1, "too many specs gave nothing to compare"
