from functools import cache

import pytest

from opkiln.frontend import read_ops
from targets.sample import SAMPLE, Exam, narrowed_spec


@pytest.fixture(scope="session")
def sample_specs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    for name in SAMPLE:
        (folder / f"{name}.yaml").write_text(narrowed_spec(name))
    return folder


@pytest.fixture(scope="session")
def sample_ops(sample_specs):
    return {op.signature.name: op for op in read_ops([sample_specs])}


@pytest.fixture(scope="session")
def exam_for(sample_ops):
    return cache(lambda name: Exam(sample_ops[name]))
