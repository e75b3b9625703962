"""Numba: parallel loops under fastmath, with float32 constants and unit-stride inner loops from zero."""

import math
from functools import cache

import numpy as np
from numba import float32, get_num_threads, njit, parallel_chunksize, prange

from benchmarks.contestants import named_ways, plain_call

parallel = njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
serial = njit(fastmath=True, error_model="numpy", cache=True)


def ways(task):
    return named_ways(globals(), task.op)


def bind(function, task, inputs, out):
    if inputs[0].dtype == np.float16:
        raise NotImplementedError("Numba has no float16 on the CPU")
    return plain_call(function, task.attrs, inputs, out)


def _filled(kernel, shape, *arguments, out=None, dtype=np.float32):
    """NumPy allocates the result: unlike Numba, it asks for huge pages."""
    y = np.empty(shape, dtype) if out is None else out
    kernel(*arguments, y)
    return y


@serial
def add(a, b):
    return a + b


@serial
def _largest(row):
    top = row[0]
    for d in range(len(row)):
        top = max(top, row[d])
    return top


@serial
def _dot(a, b):
    total = float32(0)
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@serial
def _add_scaled(target, factor, source):
    for d in range(len(target)):
        target[d] += factor * source[d]


@parallel
def _bias_gelu(x, bias, y):
    for n in prange(len(x)):
        for d in range(len(bias)):
            h = x[n, d] + bias[d]
            y[n, d] = float32(0.5) * h * (float32(1) + math.erf(h * float32(0.5**0.5)))


def bias_gelu(x, bias, out=None):
    return _filled(_bias_gelu, x.shape, x, bias, out=out)


@parallel
def _add_layer_norm(x, residual, gamma, beta, eps, y):
    width = len(gamma)
    for n in prange(len(x)):
        h = y[n]
        total = float32(0)
        for d in range(width):
            h[d] = x[n, d] + residual[n, d]
            total += h[d]
        mean = total / float32(width)
        spread = float32(0)
        for d in range(width):
            spread += (h[d] - mean) * (h[d] - mean)
        scale = float32(1 / math.sqrt(spread / width + eps))
        for d in range(width):
            h[d] = (h[d] - mean) * scale * gamma[d] + beta[d]


def add_layer_norm(x, residual, gamma, beta, eps, out=None):
    return _filled(_add_layer_norm, x.shape, x, residual, gamma, beta, eps, out=out)


@parallel
def _softmax(x, y):
    for n in prange(len(x)):
        top, total = _largest(x[n]), float32(0)
        for d in range(x.shape[1]):
            y[n, d] = math.exp(x[n, d] - top)
            total += y[n, d]
        scale = float32(1) / total
        for d in range(x.shape[1]):
            y[n, d] *= scale


def softmax(x, out=None):
    return _filled(_softmax, x.shape, x, out=out)


@parallel
def _adam(weight, m, v, grad, rate, beta1, beta2, correction, eps):
    for i in prange(len(weight)):
        g = grad[i]
        mean = beta1 * m[i] + (float32(1) - beta1) * g
        square = beta2 * v[i] + (float32(1) - beta2) * g * g
        m[i], v[i] = mean, square
        weight[i] -= rate * mean / (math.sqrt(square * correction) + eps)


def adam(weight, m, v, grad, lr, beta1, beta2, eps, step):
    scalars = lr / (1 - beta1**step), beta1, beta2, 1 / (1 - beta2**step), eps
    _adam(*(array.ravel("K") for array in (weight, m, v, grad)), *map(np.float32, scalars))
    return weight, m, v


@parallel
def _heat_step(u, alpha, y):
    for i in prange(len(y)):
        above, row, below = u[i], u[i + 1], u[i + 2]
        for j in range(y.shape[1]):
            around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
            y[i, j] = row[j + 1] + alpha * (around - float32(4) * row[j + 1])


def heat_step(u, alpha, out=None):
    if np.isfortran(u):  # The stencil is symmetric, so it can run in stored order.
        return heat_step(u.T, alpha).T
    return _filled(_heat_step, (u.shape[0] - 2, u.shape[1] - 2), u, np.float32(alpha), out=out)


@parallel
def _weighted_rows(shares, rows, block, y):
    for b in prange((len(y) + block - 1) // block):
        part = y[b * block : (b + 1) * block]
        part[:] = 0
        for n in range(len(rows)):
            _add_scaled(part, shares[n], rows[n, b * block : (b + 1) * block])


def fed_avg(weights, data_size):
    return _filled(_weighted_rows, weights.shape[1], data_size / data_size.sum(), weights, 4096)


@parallel
def _sparse_lengths_sum(table, indices, lengths, ends, y):
    for s in prange(len(lengths)):
        y[s] = 0
        for k in range(ends[s] - lengths[s], ends[s]):
            row = indices[k]
            for d in range(table.shape[1]):
                y[s, d] += table[row, d]


def sparse_lengths_sum(table, indices, lengths):
    shape = len(lengths), table.shape[1]
    return _filled(_sparse_lengths_sum, shape, table, indices, lengths, np.cumsum(lengths))


@parallel
def _nearest_centroid(points, axes, label):
    """Vectorised across centroids, which `axes` holds as columns."""
    for n in prange(len(points)):
        distance = np.zeros(axes.shape[1], np.float32)
        for d in range(len(axes)):
            coordinate = points[n, d]
            for k in range(len(distance)):
                gap = coordinate - axes[d, k]
                distance[k] += gap * gap
        best, least = 0, distance[0]
        for k in range(len(distance)):
            if distance[k] < least:
                best, least = k, distance[k]
        label[n] = best


def nearest_centroid(points, centroids):
    return _filled(_nearest_centroid, len(points), points, centroids.T.copy(), dtype=np.int64)


@serial
def _blas_product(a, b):
    return a @ b


@parallel
def _small_products(a, b, y):
    for i in prange(len(a)):
        np.dot(a[i], b[i], y[i])


def matmul(a, b):
    if a.ndim == 2:
        return _blas_product(a, b)
    return _filled(_small_products, (*a.shape[:2], b.shape[2]), a, b)


@parallel
def _swiglu(gate, up, y):
    for n in prange(len(y)):
        for d in range(y.shape[1]):
            y[n, d] = gate[n, d] * up[n, d] / (float32(1) + math.exp(-gate[n, d]))


def swiglu(gate, up):
    return _filled(_swiglu, gate.shape, gate, up)


@parallel
def _rms_norm(x, gamma, eps, y):
    for n in prange(len(x)):
        scale = float32(1 / math.sqrt(_dot(x[n], x[n]) / len(gamma) + eps))
        for d in range(len(gamma)):
            y[n, d] = x[n, d] * scale * gamma[d]


def rms_norm(x, gamma, eps):
    return _filled(_rms_norm, x.shape, x, gamma, eps)


@parallel
def log_sum_exp(x):
    y = np.empty(len(x), np.float32)
    for n in prange(len(x)):
        top, total = _largest(x[n]), float32(0)
        for d in range(x.shape[1]):
            total += math.exp(x[n, d] - top)
        y[n] = top + math.log(total)
    return y


@parallel
def column_mean(x):
    parts = np.zeros((16, x.shape[1]), np.float32)
    for p in prange(16):
        for n in range(p * len(x) // 16, (p + 1) * len(x) // 16):
            _add_scaled(parts[p], float32(1 / len(x)), x[n])
    return parts.sum(axis=0)


@parallel
def _sum_of_squares(x):
    total = 0.0
    for n in prange(len(x)):
        total += _dot(x[n], x[n])
    return total


def sum_of_squares(x):
    return np.float32(_sum_of_squares(x))


@serial
def _add_three_taps(target, source, left, middle, right):
    """Zero-padded, with the edges peeled off the loop."""
    target[0] += middle * source[0] + right * source[1]
    for j in range(len(source) - 2):
        target[j + 1] += left * source[j] + middle * source[j + 1] + right * source[j + 2]
    target[-1] += left * source[-2] + middle * source[-1]


@serial
def _filter_row(image, taps, i, target):
    target[:] = 0
    for p in range(3):
        if 0 <= i + p - 1 < len(image):
            _add_three_taps(target, image[i + p - 1], taps[p, 0], taps[p, 1], taps[p, 2])


@parallel
def _blur(image, taps, y):
    for i in prange(len(image)):
        _filter_row(image, taps, np.int64(i), y[i])


def blur(image):
    return _filled(_blur, image.shape, image, np.full((3, 3), 1 / 9, np.float32))


@parallel
def _depthwise_conv(x, weight, y):
    for c in prange(len(weight)):
        for n in range(len(x)):
            for i in range(x.shape[2]):
                _filter_row(x[n, c], weight[c], i, y[n, c, i])


def depthwise_conv(x, weight):
    return _filled(_depthwise_conv, x.shape, x, weight)


@parallel
def _conv2d(x, weight, bias, y):
    for m in prange(len(weight)):
        for n in range(len(x)):
            y[n, m] = bias[m]
            for c in range(x.shape[1]):
                for p in range(3):
                    left, middle, right = weight[m, c, p]
                    for i in range(max(0, 1 - p), x.shape[2] - max(0, p - 1)):
                        _add_three_taps(y[n, m, i], x[n, c, i + p - 1], left, middle, right)


def conv2d(x, weight, bias, pad):
    if pad != 1 or weight.shape[2:] != (3, 3):
        raise NotImplementedError("written for 3x3 windows and a pad of 1")
    return _filled(_conv2d, (len(x), len(weight), *x.shape[2:]), x, weight, bias)


@parallel
def _laplacian_3d(u, y):
    for i in prange(len(y)):
        front, plane, back = u[i], u[i + 1], u[i + 2]
        for j in range(y.shape[1]):
            for k in range(y.shape[2]):
                around = plane[j, k + 1] + plane[j + 2, k + 1] + plane[j + 1, k] + plane[j + 1, k + 2]
                across = front[j + 1, k + 1] + back[j + 1, k + 1]
                y[i, j, k] = around + across - float32(6) * plane[j + 1, k + 1]


def laplacian_3d(u):
    return _filled(_laplacian_3d, [size - 2 for size in u.shape], u)


@parallel
def matvec(a, x):
    y = np.empty(len(a), np.float32)
    for m in prange(len(a)):
        y[m] = _dot(a[m], x)
    return y


@serial  # BLAS has its own threads, which Numba's would spin against.
def dense_relu(x, weight, bias):
    y = x @ weight.T
    for m in range(len(y)):
        for n in range(len(bias)):
            y[m, n] = max(y[m, n] + bias[n], float32(0))
    return y


@parallel
def _l1_distance(a, axes, y):
    for m in prange(len(a)):
        y[m] = 0
        for d in range(len(axes)):
            coordinate = a[m, d]
            for n in range(axes.shape[1]):
                y[m, n] += abs(coordinate - axes[d, n])


def l1_distance(a, b):
    return _filled(_l1_distance, (len(a), len(b)), a, b.T.copy())


@parallel
def _gravity(x, y, z, mass, softening, acceleration):
    for i in prange(len(mass)):
        ax, ay, az = float32(0), float32(0), float32(0)
        for j in range(len(mass)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            squared = dx * dx + dy * dy + dz * dz + softening
            pull = mass[j] / (squared * math.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        acceleration[i, 0], acceleration[i, 1], acceleration[i, 2] = ax, ay, az


def gravity(position, mass, softening):
    return _filled(_gravity, position.shape, *position.T.copy(), mass, np.float32(softening))


@parallel
def _gather_rows(table, indices, y):
    for n in prange(len(indices)):
        row = indices[n]
        for d in range(table.shape[1]):
            y[n, d] = table[row, d]


def gather_rows(table, indices):
    return _filled(_gather_rows, (len(indices), table.shape[1]), table, indices)


@parallel
def _scatter_add_rows(table, indices, values, parts):
    """Each thread owns a band of the table's rows, so repeated indices cannot race."""
    for p in prange(parts):
        first, stop = p * len(table) // parts, (p + 1) * len(table) // parts
        for n in range(len(indices)):
            row = indices[n]
            if first <= row < stop:
                for d in range(table.shape[1]):
                    table[row, d] += values[n, d]


def scatter_add_rows(table, indices, values):
    _scatter_add_rows(table, indices, values, get_num_threads())
    return table


@parallel
def _row_cumsum(x, y):
    for n in prange(len(x)):
        total = float32(0)
        for d in range(x.shape[1]):
            total += x[n, d]
            y[n, d] = total


def row_cumsum(x):
    return _filled(_row_cumsum, x.shape, x)


@parallel
def _escape_time(re, im, limit, count):
    for i in prange(len(re)):
        x, y, survived = 0.0, 0.0, 0
        while survived < limit and x * x + y * y <= 4:
            x, y = x * x - y * y + re[i], 2 * x * y + im[i]
            survived += 1
        count[i] = survived


def escape_time(re, im, limit):
    with parallel_chunksize(1024):  # Some parts of the plane take far longer than others.
        return _filled(_escape_time, re.size, re.ravel(), im.ravel(), limit, dtype=np.int32).reshape(re.shape)


@parallel
def top_k(x, k):
    values = np.empty((len(x), k), x.dtype)
    indices = np.empty((len(x), k), np.int64)
    for n in prange(len(x)):
        least = float32(0)
        for d in range(x.shape[1]):
            value = x[n, d]
            if d < k or value > least:
                place = min(d, k - 1)
                while place > 0 and value > values[n, place - 1]:
                    values[n, place], indices[n, place] = values[n, place - 1], indices[n, place - 1]
                    place -= 1
                values[n, place], indices[n, place] = value, d
                least = values[n, k - 1]
    return values, indices


# In the image pipelines, a thread takes a band of rows and keeps each stage's last few rows in a ring buffer.
BAND = 96


@serial
def _clamp(i, size):
    return min(max(i, 0), size - 1)


@serial
def _brightness(image, i, gray):
    red, green, blue = image[0, i], image[1, i], image[2, i]
    for j in range(len(gray)):
        gray[j] = float32(0.299) * red[j] + float32(0.587) * green[j] + float32(0.114) * blue[j]


@serial
def _unsharp_band(image, taps, first, y):
    _, height, width = image.shape
    gray, down, ratio = np.empty((8, width), y.dtype), np.empty(width + 6, y.dtype), np.empty(width, y.dtype)
    for i in range(first - 3, first + 3):
        _brightness(image, _clamp(i, height), gray[i & 7])
    for i in range(first, min(first + BAND, height)):
        _brightness(image, _clamp(i + 3, height), gray[(i + 3) & 7])
        for j in range(width):
            total = float32(0)
            for p in range(7):
                total += taps[p] * gray[(i + p - 3) & 7, j]
            down[j + 3] = total
        down[:3], down[-3:] = down[3], down[-4]
        for j in range(width):
            blurred = float32(0)
            for q in range(7):
                blurred += taps[q] * down[j + q]
            ratio[j] = float32(2) - blurred / gray[i & 7, j]
        for c in range(3):
            source, target = image[c, i], y[c, i]
            for j in range(width):
                target[j] = ratio[j] * source[j]


@parallel
def _unsharp_mask(image, taps, y):
    for band in prange((image.shape[1] + BAND - 1) // BAND):
        _unsharp_band(image, taps, np.int64(band) * BAND, y)


def unsharp_mask(image, taps):
    return _filled(_unsharp_mask, image.shape, image, tuple(taps))


@serial
def _sobel(above, row, below, dx, dy):
    two, scale = float32(2), float32(1 / 12)
    for j in range(len(dx)):
        dx[j] = (above[j + 2] - above[j] + two * (row[j + 2] - row[j]) + below[j + 2] - below[j]) * scale
    for j in range(len(dy)):
        middle = below[j + 1] - above[j + 1]
        dy[j] = (below[j] - above[j] + two * middle + below[j + 2] - above[j + 2]) * scale


@serial
def _column_dots(a, b, target):
    for j in range(len(target)):
        target[j] = a[0, j] * b[0, j] + a[1, j] * b[1, j] + a[2, j] * b[2, j]


@serial
def _harris_band(image, first, y):
    height, width = y.shape
    gray = np.empty((3, width + 4), y.dtype)
    dx, dy = np.empty((3, width + 2), y.dtype), np.empty((3, width + 2), y.dtype)
    xx, yy, xy = np.empty(width + 2, y.dtype), np.empty(width + 2, y.dtype), np.empty(width + 2, y.dtype)
    for i in range(first, min(first + BAND, height) + 4):
        _brightness(image, i, gray[i % 3])
        if i >= first + 2:
            _sobel(gray[(i - 2) % 3], gray[(i - 1) % 3], gray[i % 3], dx[i % 3], dy[i % 3])
        if i >= first + 4:
            _column_dots(dx, dx, xx)
            _column_dots(dy, dy, yy)
            _column_dots(dx, dy, xy)
            target = y[i - 4]
            for j in range(width):
                a, b = xx[j] + xx[j + 1] + xx[j + 2], yy[j] + yy[j + 1] + yy[j + 2]
                c = xy[j] + xy[j + 1] + xy[j + 2]
                target[j] = a * b - c * c - float32(0.04) * (a + b) * (a + b)


@parallel
def _harris_corners(image, y):
    for band in prange((len(y) + BAND - 1) // BAND):
        _harris_band(image, np.int64(band) * BAND, y)


def harris_corners(image):
    return _filled(_harris_corners, (image.shape[1] - 4, image.shape[2] - 4), image)


@serial
def _three_rows(ring, i, height):
    return (
        ring[_clamp(i - 1, height) % len(ring)],
        ring[i % len(ring)],
        ring[_clamp(i + 1, height) % len(ring)],
    )


@serial
def _edge_band(image, first, y):
    """Each stage is a row behind the one before. The buffers repeat their first and last columns."""
    height, width = image.shape
    smooth, slope = np.empty((3, width + 2), y.dtype), np.empty((3, width + 2), y.dtype)
    line, two = np.empty(width + 2, y.dtype), float32(2)
    for i in range(max(first - 2, 0), min(first + BAND, height) + 2):
        if i < height:
            (above, row, below), target = _three_rows(image, i, height), smooth[i % 3]
            for j in range(width):
                line[j + 1] = above[j] + two * row[j] + below[j]
            line[0], line[-1] = line[1], line[-2]
            for j in range(width):
                target[j + 1] = (line[j] + two * line[j + 1] + line[j + 2]) * float32(1 / 16)
            target[0], target[-1] = target[1], target[-2]
        if max(first - 1, 0) <= i - 1 < height:
            (above, row, below), target = _three_rows(smooth, i - 1, height), slope[(i - 1) % 3]
            for j in range(width):
                dx, dy = row[j + 2] - row[j], below[j + 1] - above[j + 1]
                target[j + 1] = math.sqrt(dx * dx + dy * dy)
            target[0], target[-1] = target[1], target[-2]
        if i - 2 >= first:
            (above, row, below), target = _three_rows(slope, i - 2, height), y[i - 2]
            for j in range(width + 2):
                line[j] = max(above[j], row[j], below[j])
            for j in range(width):
                target[j] = max(line[j], line[j + 1], line[j + 2])


@parallel
def _edge_strength(image, y):
    for band in prange((len(y) + BAND - 1) // BAND):
        _edge_band(image, np.int64(band) * BAND, y)


def edge_strength(image):
    return _filled(_edge_strength, image.shape, image)


@cache
def _in_order(kernel):
    """Without fastmath a sum stays scalar, which can suit a short one. Numba's disk cache ignores options."""
    return njit(parallel=True, error_model="numpy")(kernel.py_func)


@parallel
def _origin_distance(points, y):
    for n in prange(len(points)):
        total = float32(0)
        for d in range(points.shape[1]):
            total += points[n, d] * points[n, d]
        y[n] = math.sqrt(total)


def origin_distance(points):
    return _filled(_origin_distance, len(points), points)


def origin_distance_by_scalar_sum(points):
    return _filled(_in_order(_origin_distance), len(points), points)


@parallel
def _pair_distance(points, y):
    for i in prange(len(points)):
        for j in range(len(points)):
            total = float32(0)
            for d in range(points.shape[1]):
                gap = points[i, d] - points[j, d]
                total += gap * gap
            y[i, j] = math.sqrt(total)


def pair_distance(points):
    return _filled(_pair_distance, (len(points), len(points)), points)


def pair_distance_by_scalar_sum(points):
    return _filled(_in_order(_pair_distance), (len(points), len(points)), points)


@parallel
def _sparse_matvec(values, columns, starts, x, y):
    for r in prange(len(y)):
        total = float32(0)
        for k in range(
            np.uint32(starts[r]), np.uint32(starts[r + 1])
        ):  # Unsigned, so that none wraps around.
            total += values[k] * x[np.uint32(columns[k])]
        y[r] = total


def sparse_matvec(values, columns, starts, x):
    return _filled(_sparse_matvec, len(starts) - 1, values, columns, starts, x)


def sparse_matvec_by_scalar_sum(values, columns, starts, x):
    return _filled(_in_order(_sparse_matvec), len(starts) - 1, values, columns, starts, x)
