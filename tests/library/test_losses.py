"""Cross-entropy against torch, run in float64."""

import numpy as np
import pytest

from library.dense import assert_close, draw, dtypes_of, wide


@pytest.fixture
def reference(torch, F):
    def losses(logits, labels, **attrs):
        return F.cross_entropy(wide(logits), torch.from_numpy(labels), reduction="none", **attrs)

    return losses


@pytest.mark.parametrize(("rows", "classes"), [(1, 1), (37, 3), (19, 1031)])
@pytest.mark.parametrize("attrs", [{}, {"label_smoothing": 0.1}, {"ignore_index": 0, "label_smoothing": 1.0}])
def test_cross_entropy(library, reference, rows, classes, attrs):
    labels = np.random.default_rng(0).integers(classes, size=rows)
    labels[1::5] = attrs.get("ignore_index", -100)
    for dtype in dtypes_of(library, "cross_entropy"):
        logits = draw((rows, classes), dtype) * 5
        assert_close(
            library.cross_entropy(logits, labels, **attrs), reference(logits, labels, **attrs), dtype
        )


@pytest.mark.parametrize(("rows", "width", "words"), [(1, 1, 1), (37, 19, 1031)])
def test_linear_ce(library, reference, rows, width, words):
    labels = np.random.default_rng(0).integers(words, size=rows)
    labels[1::5] = -100
    for dtype in dtypes_of(library, "linear_ce"):
        x, weight = draw((rows, width), dtype), draw((words, width), dtype, seed=1)
        expected = reference(x.astype(float) @ weight.astype(float).T, labels)
        assert_close(library.linear_ce(x, weight, labels), expected, dtype)
    with pytest.raises(IndexError, match="logit"):
        library.linear_ce(x, weight, labels + words)


def test_classes_on_the_channel_axis(library, reference):
    logits, labels = draw((2, 5, 3, 19)), np.random.default_rng(0).integers(5, size=(2, 3, 19))
    assert_close(library.cross_entropy(logits, labels, axis=1), reference(logits, labels), np.float32)


def test_extreme_logits(library, reference):
    rows = [[1e10, 1e10], [0, 1e4], [0, -np.inf], [-np.inf, 0], [0, np.nan], [np.nan, np.nan]]
    logits, labels = np.array(rows, np.float32), np.array([0, 0, 0, 0, 0, -100])
    assert_close(library.cross_entropy(logits, labels), reference(logits, labels), np.float32)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_that_is_no_class(library, label):
    with pytest.raises(IndexError, match="logits"):
        library.cross_entropy(draw((2, 3)), [0, label])
