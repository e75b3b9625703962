"""No value is narrowed silently. The expected values are worked out in Python's own numbers."""

import textwrap
import zlib

import numpy as np
import pytest

import opkiln

PIXELS = np.arange(256, dtype=np.uint8)
OTHERS = (PIXELS * np.uint8(37)) ^ np.uint8(200)
A, B = PIXELS.astype(int), OTHERS.astype(int)
TIMES = [1_700_000_001, 1_700_000_060]


def spec(name, inputs, output, body, attrs=""):
    lines = [f"op: {name}", f"attrs: {{{attrs}}}" if attrs else "", "inputs:"]
    lines += (f"  {port}" for port in inputs.split("; "))
    lines += ["outputs:", *(f"  {port}" for port in output.split("; ")), "compute: |"]
    return "\n".join([*lines, textwrap.indent(textwrap.dedent(body).strip("\n"), "  "), ""])


def fnv(data):
    h = 2166136261
    for byte in data:
        h = (h ^ int(byte)) * 16777619 % 2**32
    return h


BYTES = "a: uint8[N]; b: uint8[N]"
PAIR = PIXELS, OTHERS
# inputs, outputs, body, attrs, arguments, the first output
CASES = {
    "subscript": (
        "pixel: uint8[C]; table: float32[M]",
        "y: float32[C]",
        "y[c] = table[c * 256 + pixel[c]]",
        "",
        ([1, 2, 3], np.arange(768)),
        [1, 258, 515],
    ),
    "wide_subscript": (
        "row: int32[N]; table: float32[M]",
        "y: float32[N]",
        "y[i] = table[row[i] * 100000 // 1000000000]",
        "",
        ([30_000, 10_000], np.arange(4)),
        [3, 1],
    ),
    "index_times_byte": (
        "x: uint8[N]",
        "y: int64[]",
        "y = sum(i * x[i] for i in range(N))",
        "",
        ([1] * 1000,),
        499500,
    ),
    "index_times_int32": ("x: int32[N]", "y: int64[N]", "y[i] = i * x[i]", "", ([2**30] * 5,), 2**30 * A[:5]),
    "dot": (
        "a: int8[N]; b: int8[N]",
        "y: int32[]",
        "y = sum(a[i] * b[i] for i in range(N))",
        "",
        ([100, 100], [100, 100]),
        20000,
    ),
    "midpoint": (BYTES, "y: uint8[N]", "y[i] = (a[i] + b[i]) // 2", "", PAIR, (A + B) // 2),
    "distance": (BYTES, "y: uint8[N]", "y[i] = abs(a[i] - b[i])", "", PAIR, abs(A - B)),
    "blend": (BYTES, "y: uint8[N]", "y[i] = a[i] * 77 + b[i] * 179 >> 8", "", PAIR, A * 77 + B * 179 >> 8),
    "store_wraps": (BYTES, "y: uint8[N]", "y[i] = a[i] * b[i] - 7", "", PAIR, (A * B - 7) % 256),
    "cast_wraps": (
        BYTES,
        "y: int32[N]",
        "y[i] = int8(a[i] + b[i]) // 3",
        "",
        PAIR,
        ((A + B + 128) % 256 - 128) // 3,
    ),
    "negative_gap": (BYTES, "y: bool[N]", "y[i] = a[i] - b[i] < uint32(5)", "", PAIR, A - B < 5),
    "bytes_to_word": (
        "x: uint8[N]",
        "y: int64[]",
        "y = sum(x[k] << 8 * k for k in range(N))",
        "",
        (range(1, 8),),
        int.from_bytes(bytes(range(1, 8)), "little"),
    ),
    "mean_of_bytes": (
        "x: uint8[N]",
        "y: float32[]",
        "total = 0\nfor i in range(N):\n    total += x[i]\ny = total / N",
        "",
        ([200] * 1000,),
        200,
    ),
    "total_of_int32": (
        "x: int32[N]",
        "y: int64[N]",
        "s = 0\nfor i in range(N):\n    s += x[i]\n    y[i] = s",
        "",
        ([2**30] * 3,),
        [2**30, 2**31, 3 * 2**30],
    ),
    "total_into_float64": (
        "x: float32[N]",
        "y: float64[]",
        "s = 0.0\nfor i in range(N):\n    s += x[i]\nmean = s / 2\ny = mean",
        "",
        ([2**24, 1, 1, 1],),
        (2**24 + 3) / 2,
    ),
    "times": ("t: int64[N]", "y: float32[N]", "y[i] = t[i] - t0", "t0: 1.7e9", (TIMES,), [1, 60]),
    "int32_times": ("t: int32[N]", "y: float32[N]", "y[i] = t[i] * 1.0 - t0", "t0: 1.7e9", (TIMES,), [1, 60]),
    "times_in_a_local": (
        "t: int64[N]",
        "y: float32[N]",
        "for i in range(N):\n    v = t[i]\n    v -= t0\n    y[i] = v",
        "t0: 1.7e9",
        (TIMES,),
        [1, 60],
    ),
    "beside_a_float32_store": (
        "t: int64[N]",
        "y: int64[N]; z: float32[N]",
        "for i in range(N):\n    y[i] = t[i] * 1.0\n    z[i] = 0",
        "",
        (TIMES,),
        TIMES,
    ),
    "power": (
        "x: float32[N]",
        "y: float32[N]",
        "y[i] = x[i] * 2 ** (i - 3)",
        "",
        ([1] * 70,),
        2.0 ** (A[:70] - 3),
    ),
    "power_in_a_local": (
        "x: float64[N]",
        "y: float64[N]",
        "for i in range(N):\n    scale = 4 ** (i - 2) + 1\n    y[i] = x[i] * scale",
        "",
        ([1] * 4,),
        [1.0625, 1.25, 2, 5],
    ),
    "power_in_a_helper": (
        "e: int8[N]",
        "y: float32[N]",
        "def f(k):\n    p = 2 ** k\n    return 3 * p\ny[i] = f(e[i])",
        "",
        ([-2, 0, 3],),
        [0.75, 3, 24],
    ),
    "whole_power": (
        "x: int64[N]",
        "y: int64[N]",
        "y[i] = x[i] * 3 ** (39 - i)",
        "",
        ([1, 1],),
        [3**39, 3**38],
    ),
    "fnv": (
        "x: uint8[N]",
        "y: uint64[]",
        "h = uint32(2166136261)\nfor i in range(N):\n    h = (h ^ x[i]) * 16777619\ny = h",
        "",
        (PIXELS,),
        fnv(PIXELS),
    ),
    "crc32": (
        "x: uint8[N]",
        "y: uint32[]",
        """
        c = ~uint32(0)
        for i in range(N):
            c ^= x[i]
            for k in range(8):
                c = c >> 1 ^ (0xEDB88320 if c & 1 else 0)
        y = ~c
        """,
        "",
        (PIXELS,),
        zlib.crc32(PIXELS),
    ),
    "index_named_as_a_loops_local": (
        "bins: int64[N]; x: float32[N]",
        "y: float32[2]; total: float32[2]",
        "for i in range(N):\n    b = bins[i]\n    total[b] += x[i]\ny[b] = total[b] / 2",
        "",
        ([0, 1, 1], [2, 4, 6]),
        [1, 5],
    ),
    "one_element": (
        "x: float32[N]",
        "y: float32[N]",
        "best = argmax(x[k] for k in range(N))\ny[best] = 1",
        "",
        ([2, 9, 6],),
        [0, 1, 0],
    ),
}
WITH_AN_ATTR = {
    "min(a[i], n)": lambda n: np.minimum(A, n),
    "min(max(a[i] + n, 0), 255)": lambda n: np.clip(A + n, 0, 255),
    "a[i] * n // 256": lambda n: A * n // 256,
    "255 if a[i] - b[i] > n else 0": lambda n: 255 * (n < A - B),
}


@pytest.fixture(scope="module")
def ops(load_spec):
    specs = [spec(name, *case[:4]) for name, case in CASES.items()]
    specs += (
        spec(f"attr{number}", BYTES, "y: uint8[N]", f"y[i] = {value}", "n: 1")
        for number, value in enumerate(WITH_AN_ATTR)
    )
    body = "total = 0.0\nfor i in range(n):\n    total += random(1, i)\ny = total / n"
    return load_spec(
        "---\n".join([*specs, spec("mean_of_random", "x: float64[]", "y: float64[]", body, "n: 1")])
    )


@pytest.mark.parametrize("name", CASES)
def test_values(ops, name):
    *_, arguments, expected = CASES[name]
    result = getattr(ops, name)(*(np.asarray(argument).tolist() for argument in arguments))
    assert (result.y if isinstance(result, tuple) else result).tolist() == np.asarray(expected).tolist()


@pytest.mark.parametrize(
    "n", [0, 100, 255, 256, -3, 2**14, 2**14 + 1, -(2**14) - 1, 2**22 + 1, 2**31, 2**40 + 9]
)
@pytest.mark.parametrize(("number", "expected"), list(enumerate(WITH_AN_ATTR.values())), ids=WITH_AN_ATTR)
def test_an_attr_is_never_cut_down(ops, number, expected, n):
    assert getattr(ops, f"attr{number}")(PIXELS, OTHERS, n=n).tolist() == (expected(n) % 256).tolist()


def test_a_total_is_as_wide_as_its_tensor(ops):
    assert ops.mean_of_random(0.0, n=4 * 10**7) == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("body", "attrs"),
    [
        ("k = 0\nfor i in range(N):\n    k += 0\ny[k] = x[k] / 2", ""),
        ("k = 0\nfor i in range(N):\n    k = i\n    y[k] = 1\ny[k] = 0", ""),
        ("y[k] = x[k] / 2", "k: 1"),
    ],
)
def test_a_definition_whose_index_has_a_value_is_refused(write_spec, body, attrs):
    with pytest.raises(opkiln.SpecError, match="`k` already has a value"):
        opkiln.load(write_spec(spec("f", "x: float32[N]", "y: float32[N]", body, attrs)))
