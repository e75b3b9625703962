"""NumPy, and SciPy for what it lacks: BLAS wherever it applies, and temporaries reused in place."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse, special
from scipy.spatial.distance import cdist

from benchmarks.contestants import named_ways, plain_call, stencils


def ways(task):
    return named_ways(globals(), task.op)


def bind(function, task, inputs, out):
    if inputs[0].dtype == np.float16:
        # NumPy's float16 arithmetic converts at every step: once each way is faster.
        return lambda: function(*(x.astype(np.float32) for x in inputs), **task.attrs).astype(np.float16)
    return plain_call(function, task.attrs, inputs, out)


add = np.add
matmul = np.matmul
matvec = np.matmul


def _row_dots(a, b):
    return np.einsum("ij,ij->i", a, b)[:, None]


def bias_gelu(x, bias, out=None):
    h = np.add(x, bias, out=out)
    h *= special.ndtr(h)
    return h


def add_layer_norm(x, residual, gamma, beta, eps, out=None):
    h = np.add(x, residual, out=out)
    h -= h.mean(-1, keepdims=True)
    h *= 1 / np.sqrt(_row_dots(h, h) / h.shape[-1] + eps)
    h *= gamma
    h += beta
    return h


def softmax(x, out=None):
    e = np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(e, out=e)
    e *= 1 / e.sum(-1, keepdims=True)
    return e


def adam(weight, m, v, grad, lr, beta1, beta2, eps, step):
    t = grad * (1 - beta1)
    m *= beta1
    m += t
    np.square(grad, out=t)
    t *= 1 - beta2
    v *= beta2
    v += t
    correction = (1 - beta2**step) ** 0.5
    np.sqrt(v, out=t)
    t += eps * correction
    np.divide(m, t, out=t)
    t *= lr * correction / (1 - beta1**step)
    weight -= t
    return weight, m, v


def heat_step(u, alpha, out=None):
    y = np.multiply(u[1:-1, 1:-1], 1 / alpha - 4, out=out)
    for neighbour in (u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:]):
        y += neighbour
    y *= alpha
    return y


def fed_avg(weights, data_size):
    return (data_size / data_size.sum()) @ weights


def sparse_lengths_sum(table, indices, lengths):
    starts = np.concatenate([[0], np.cumsum(lengths)])
    ones = np.ones(len(indices), table.dtype)
    return sparse.csr_array((ones, indices, starts), shape=(len(lengths), len(table))) @ table


def nearest_centroid(points, centroids):
    score = points @ (-2 * centroids.T)
    score += _row_dots(centroids, centroids).T
    return score.argmin(1)


def swiglu(gate, up):
    y = np.negative(gate)
    np.exp(y, out=y)
    y += 1
    np.divide(gate, y, out=y)
    y *= up
    return y


def rms_norm(x, gamma, eps):
    y = x * (1 / np.sqrt(_row_dots(x, x) / x.shape[-1] + eps))
    y *= gamma
    return y


def log_sum_exp(x):
    top = x.max(-1)
    e = x - top[:, None]
    return top + np.log(np.exp(e, out=e).sum(-1))


def column_mean(x):
    return np.full(len(x), 1 / len(x), x.dtype) @ x


def sum_of_squares(x):
    return np.vdot(x, x)


def blur(image):
    tall = image.copy()
    tall[1:] += image[:-1]
    tall[:-1] += image[1:]
    y = tall.copy()
    y[:, 1:] += tall[:, :-1]
    y[:, :-1] += tall[:, 1:]
    y *= 1 / 9
    return y


def laplacian_3d(u):
    inner = slice(1, -1)
    y = -6 * u[inner, inner, inner]
    for side in (slice(None, -2), slice(2, None)):
        y += u[side, inner, inner]
        y += u[inner, side, inner]
        y += u[inner, inner, side]
    return y


def dense_relu(x, weight, bias):
    y = x @ weight.T
    y += bias
    return np.maximum(y, 0, out=y)


def _windows(x, size, pad):
    """Indexed by image, channel, place in the window, and place in the result."""
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return sliding_window_view(padded, size, axis=(2, 3)).transpose(0, 1, 4, 5, 2, 3)


def conv2d(x, weight, bias, pad):
    windows = _windows(x, weight.shape[2:], pad)
    y = weight.reshape(len(weight), -1) @ windows.reshape(len(x), weight[0].size, -1)
    y += bias[:, None]
    return y.reshape(len(x), len(weight), *windows.shape[-2:])


def depthwise_conv(x, weight):
    columns = _windows(x, (3, 3), 1).reshape(*x.shape[:2], 9, -1)
    return (weight.reshape(-1, 1, 9) @ columns).reshape(x.shape)


def l1_distance(a, b):
    return cdist(a, b, "cityblock").astype(a.dtype)


def gravity(position, mass, softening, block=64):
    """A block of bodies at a time, so that the pairs stay in cache."""
    axes = np.ascontiguousarray(position.T)
    acceleration = np.empty_like(position)
    for start in range(0, len(position), block):
        gap = axes[:, None, :] - axes[:, start : start + block, None]
        squared = np.einsum("cij,cij->ij", gap, gap) + softening
        pull = mass / (squared * np.sqrt(squared))
        acceleration[start : start + block] = np.vecdot(gap, pull).T
    return acceleration


def gather_rows(table, indices):
    return table.take(indices, axis=0)


def scatter_add_rows(table, indices, values):
    count = len(indices)
    parts = np.ones(count, table.dtype), indices, np.arange(count + 1)
    table += sparse.csc_array(parts, shape=(len(table), count)) @ values
    return table


def row_cumsum(x):
    return np.cumsum(x, -1)


def _pad_edges(x, rows, columns):
    return np.pad(x, [(rows, rows), (columns, columns)], "edge")


def _in_bands(pipeline, image, halo, band=32):
    """A band of rows at a time, so that the temporaries stay in cache. It reads `halo` rows each side."""
    y = np.empty_like(image)
    for first in range(0, image.shape[-2], band):
        above = min(first, halo)
        part = pipeline(image[..., first - above : first + band + halo, :])
        y[..., first : first + band, :] = part[..., above : above + band, :]
    return y


def unsharp_mask(image, taps):
    return _in_bands(lambda part: stencils.unsharp_mask(part, taps, _pad_edges), image, halo=3)


def harris_corners(image, band=32):
    firsts = range(0, image.shape[1] - 4, band)
    return np.concatenate([stencils.harris_corners(image[:, i : i + band + 4]) for i in firsts])


def edge_strength(image):
    return _in_bands(
        lambda part: stencils.edge_strength(part, _pad_edges, np.sqrt, np.maximum), image, halo=3
    )


def linear_ce(x, weight, label):
    logit = x @ weight.T
    logit -= logit.max(1, keepdims=True)
    chosen = logit[np.arange(len(x)), label]
    return np.where(label < 0, 0, np.log(np.exp(logit, out=logit).sum(1)) - chosen)
