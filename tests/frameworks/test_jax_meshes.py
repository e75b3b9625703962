"""`shard_map` and sharded arrays. The cases are in `meshes.py`."""

import json
from pathlib import Path

import pytest

from support import quick_compiler, require_module, run_python

CASES = [
    "replicated_table",
    "replicated_table_unchecked",
    "operands_on_different_axes",
    "second_derivative",
    "scan",
    "vmap_and_psum",
    "update",
    "explicit_batch_and_declared_axes",
    "explicit_without_a_context",
    "explicit_table",
    "explicit_vmap",
    "explicit_scan",
    "explicit_inside_shard_map",
    "eager",
    "size_that_data_decides",
    "automatic_axes",
    "no_gather",
]


@pytest.fixture(scope="module")
def outcomes():
    require_module("jax")
    script, spec = Path(__file__).with_name("meshes.py"), Path(__file__).with_name("ops.yaml")
    with quick_compiler():
        return json.loads(run_python(script.read_text(), spec, *CASES))


@pytest.mark.parametrize("case", CASES)
def test_values_gradients_and_shardings_are_plain_jaxs(outcomes, case):
    assert outcomes[case] == "right", outcomes[case]
