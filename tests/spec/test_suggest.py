import pytest

from opkiln.spec.suggest import did_you_mean


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wieght", "weight"),
        ("nchw", "NCHW"),
        ("\uff2e\uff23\uff28\uff37", "NCHW"),
        ("bias", None),
        ("", None),
    ],
)
def test_did_you_mean(name, expected):
    assert did_you_mean(name, ["weight", "NCHW", "NHWC"]) == expected
