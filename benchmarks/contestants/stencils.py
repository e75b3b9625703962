"""The image pipelines as whole-array formulas, which read the same in NumPy, torch and JAX.

`pad(x, rows, columns)` repeats the edge of a matrix that many times on each side.
"""


def brightness(image):
    return 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]


def unsharp_mask(image, taps, pad):
    gray = brightness(image)
    (height, width), tall = gray.shape, pad(gray, 3, 0)
    wide = pad(sum(taps[p] * tall[p : p + height] for p in range(7)), 0, 3)
    blurred = sum(taps[q] * wide[:, q : q + width] for q in range(7))
    return (2 * gray - blurred) / gray * image


def _box_sum(x):
    tall = x[:-2] + x[1:-1] + x[2:]
    return tall[:, :-2] + tall[:, 1:-1] + tall[:, 2:]


def harris_corners(image):
    gray = brightness(image)
    across, down = gray[:, 2:] - gray[:, :-2], gray[2:] - gray[:-2]
    dx = (across[:-2] + 2 * across[1:-1] + across[2:]) * (1 / 12)
    dy = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) * (1 / 12)
    xx, yy, xy = _box_sum(dx * dx), _box_sum(dy * dy), _box_sum(dx * dy)
    return xx * yy - xy**2 - 0.04 * (xx + yy) ** 2


def edge_strength(image, pad, sqrt, maximum):
    x = pad(image, 1, 1)
    across = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    smooth = pad((across[:-2] + 2 * across[1:-1] + across[2:]) * (1 / 16), 1, 1)
    dx, dy = smooth[1:-1, 2:] - smooth[1:-1, :-2], smooth[2:, 1:-1] - smooth[:-2, 1:-1]
    slope = pad(sqrt(dx * dx + dy * dy), 1, 1)
    tall = maximum(maximum(slope[:-2], slope[1:-1]), slope[2:])
    return maximum(maximum(tall[:, :-2], tall[:, 1:-1]), tall[:, 2:])
