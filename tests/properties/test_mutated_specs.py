"""A damaged spec is accepted or refused with a SpecError, and never crashes the generator."""

import pytest

from properties.mutations import check_mutation


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 500), marks=pytest.mark.exhaustive)], ids=str
)
def test_only_success_or_a_spec_error(seeds, tmp_path):
    share = sum(check_mutation(seed, tmp_path) for seed in seeds) / len(seeds)
    assert 0.05 < share < 0.95, "the mutations should reach both the checks and the back end"
