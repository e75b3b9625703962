"""Numba for several threads: `fastmath`, and `prange` wherever a loop allows it."""

import numpy as np
from numba import get_num_threads, njit, parallel_chunksize, prange
from numba.typed import List

from benchmarks.science import with_numba
from benchmarks.science.with_numba import limited

parallel = njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
serial = njit(fastmath=True, error_model="numpy", cache=True)


def _with_fastmath(kernel):
    """All of fastmath but its ban on infinities, which `dtw` needs. Numba's disk cache ignores options."""
    return njit(fastmath={"nnan", "nsz", "arcp", "contract", "afn", "reassoc"})(kernel.py_func)


# Each step of these needs the one before.
seidel_2d, dtw, crc16 = map(_with_fastmath, (with_numba.seidel_2d, with_numba.dtw, with_numba.crc16))
# BLAS has its own threads, which Numba's would spin against.
covariance, markov = map(_with_fastmath, (with_numba.covariance, with_numba.markov))


@serial
def _dot(a, b):
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@serial
def _add_scaled(target, factor, source):
    for k in range(len(target)):
        target[k] += factor * source[k]


@serial
def _share(part, parts, size):
    return np.int64(part) * size // parts, (np.int64(part) + 1) * size // parts


@parallel
def jacobi_2d(a, b, steps):
    for step in range(2 * steps):
        old, new = (b, a) if step % 2 else (a, b)
        for i in prange(len(a) - 2):
            above, row, below, target = old[i], old[i + 1], old[i + 2], new[i + 1]
            for j in range(len(row) - 2):
                target[j + 1] = 0.2 * (row[j + 1] + row[j] + row[j + 2] + below[j + 1] + above[j + 1])
    return a, b


@parallel
def hdiff(f, coeff):
    ni, nj, nk = coeff.shape
    lap, result = np.empty((ni + 2, nj + 2, nk)), np.empty_like(coeff)
    for i in prange(ni + 2):
        for j in range(nj + 2):
            for k in range(nk):
                around = f[i + 2, j + 1, k] + f[i, j + 1, k] + f[i + 1, j + 2, k] + f[i + 1, j, k]
                lap[i, j, k] = 4 * f[i + 1, j + 1, k] - around
    for i in prange(ni):
        for j in range(nj):
            for k in range(nk):
                here, mid = lap[i + 1, j + 1, k], f[i + 2, j + 2, k]
                east = limited(lap[i + 2, j + 1, k] - here, f[i + 3, j + 2, k] - mid)
                west = limited(here - lap[i, j + 1, k], mid - f[i + 1, j + 2, k])
                north = limited(lap[i + 1, j + 2, k] - here, f[i + 2, j + 3, k] - mid)
                south = limited(here - lap[i + 1, j, k], mid - f[i + 2, j + 1, k])
                result[i, j, k] = mid - coeff[i, j, k] * (east - west + north - south)
    return result


@parallel
def thomas(lower, diag, upper, rhs):
    ni, nj, nk = rhs.shape
    x = np.empty_like(rhs)
    for i in prange(ni):
        c, d = np.empty(nk), np.empty(nk)
        for j in range(nj):
            c[0], d[0] = upper[i, j, 0] / diag[i, j, 0], rhs[i, j, 0] / diag[i, j, 0]
            for k in range(1, nk):
                m = 1 / (diag[i, j, k] - lower[i, j, k] * c[k - 1])
                c[k] = upper[i, j, k] * m
                d[k] = (rhs[i, j, k] - lower[i, j, k] * d[k - 1]) * m
            x[i, j, nk - 1] = d[nk - 1]
            for k in range(nk - 2, -1, -1):
                x[i, j, k] = d[k] - c[k] * x[i, j, k + 1]
    return x


@parallel
def _pressure_source(u, v, dt, h, b):
    for i in prange(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            ux, uy = (u[i, j + 1] - u[i, j - 1]) / (2 * h), (u[i + 1, j] - u[i - 1, j]) / (2 * h)
            vx, vy = (v[i, j + 1] - v[i, j - 1]) / (2 * h), (v[i + 1, j] - v[i - 1, j]) / (2 * h)
            b[i, j] = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2


@parallel
def _relax_pressure(pn, b, h, p):
    n = len(p)
    for i in prange(1, n - 1):
        for j in range(1, n - 1):
            p[i, j] = (pn[i, j + 1] + pn[i, j - 1] + pn[i + 1, j] + pn[i - 1, j] - h * h * b[i, j]) / 4
        p[i, n - 1], p[i, 0] = p[i, n - 2], p[i, 1]
    for j in range(n):
        p[0, j], p[n - 1, j] = p[1, j], 0


@parallel
def _advance_velocity(un, vn, p, dt, h, nu, u, v):
    for i in prange(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            uc, vc = un[i, j], vn[i, j]
            carried = uc * (uc - un[i, j - 1]) + vc * (uc - un[i - 1, j]) + (p[i, j + 1] - p[i, j - 1]) / 2
            spread = un[i, j + 1] + un[i, j - 1] + un[i + 1, j] + un[i - 1, j] - 4 * uc
            u[i, j] = uc - dt / h * carried + nu * dt / (h * h) * spread
            carried = uc * (vc - vn[i, j - 1]) + vc * (vc - vn[i - 1, j]) + (p[i + 1, j] - p[i - 1, j]) / 2
            spread = vn[i, j + 1] + vn[i, j - 1] + vn[i + 1, j] + vn[i - 1, j] - 4 * vc
            v[i, j] = vc - dt / h * carried + nu * dt / (h * h) * spread


@serial
def cavity_flow(u, v, p, steps, sweeps, dt, h, nu=0.1):
    b = np.zeros_like(u)
    for _ in range(steps):
        _pressure_source(u, v, dt, h, b)
        for _ in range(sweeps):
            _relax_pressure(p.copy(), b, h, p)
        _advance_velocity(u.copy(), v.copy(), p, dt, h, nu, u, v)
        u[-1] = 1
    return u, v, p


@parallel
def life(board):
    h, w = board.shape
    after = np.empty_like(board)
    for unsigned in prange(h):
        i = np.int64(unsigned)
        above, row, below, target = board[i - 1], board[i], board[(i + 1) % h], after[i]
        columns = np.empty(w + 2, np.uint8)
        for j in range(w):
            columns[j + 1] = above[j] + row[j] + below[j]
        columns[0], columns[w + 1] = columns[w], columns[1]
        for j in range(w):
            block = np.uint8(columns[j] + columns[j + 1] + columns[j + 2])
            target[j] = (block == 3) | ((row[j] == 1) & (block == 4))
    return after


@parallel
def cholesky(a):
    """By columns, since the elements of one are independent."""
    low = np.zeros_like(a)
    for j in range(len(a)):
        pivot = np.sqrt(a[j, j] - _dot(low[j, :j], low[j, :j]))
        low[j, j] = pivot
        for i in prange(j + 1, len(a)):
            low[i, j] = (a[i, j] - _dot(low[i, :j], low[j, :j])) / pivot
    return low


@parallel
def lu(a):
    for k in range(len(a)):
        for i in prange(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            a[i, k] = factor
            _add_scaled(a[i, k + 1 :], -factor, a[k, k + 1 :])
    return a


@parallel
def _trmm(a, b):
    y = np.empty_like(b)
    for i in prange(len(b)):
        for j in range(b.shape[1]):
            y[i, j] = 1.5 * b[i, j]
        for k in range(i + 1, len(b)):
            _add_scaled(y[i], 1.5 * a[k, i], b[k])
    return y


def trmm(a, b):
    with parallel_chunksize(8):  # The first rows have the longest sums.
        return _trmm(a, b)


@parallel
def _gemver(a, u1, v1, u2, v2, y, z, parts):
    sums, w = np.zeros((parts, len(a))), np.empty(len(a))
    for part in prange(parts):
        first, stop = _share(part, parts, len(a))
        for i in range(first, stop):
            row, p, q = a[i], u1[i], u2[i]
            for j in range(len(row)):
                row[j] += p * v1[j] + q * v2[j]
            _add_scaled(sums[part], y[i], row)
    x = 1.2 * sums.sum(axis=0) + z
    for i in prange(len(a)):
        w[i] = 1.5 * _dot(a[i], x)
    return a, x, w


def gemver(*arrays):
    return _gemver(*arrays, get_num_threads())


@parallel
def _atax(a, x, parts):
    sums = np.zeros((parts, len(x)))
    for part in prange(parts):
        first, stop = _share(part, parts, len(a))
        for i in range(first, stop):
            _add_scaled(sums[part], _dot(a[i], x), a[i])
    return sums.sum(axis=0)


def atax(a, x):
    return _atax(a, x, get_num_threads())


@parallel
def spmv(indptr, indices, data, x):
    y = np.empty(len(indptr) - 1)
    for r in prange(len(y)):
        total = 0.0
        for k in range(
            np.uint32(indptr[r]), np.uint32(indptr[r + 1])
        ):  # Unsigned, so that none wraps around.
            total += data[k] * x[np.uint32(indices[k])]
        y[r] = total
    return y


@parallel
def _mandelbrot(re, im, limit):
    count = np.empty((len(im), len(re)), np.int32)
    for i in prange(len(im)):
        for j in range(len(re)):
            x, y, n = 0.0, 0.0, 0
            while n < limit and x * x + y * y <= 4:
                x, y = x * x - y * y + re[j], 2 * x * y + im[i]
                n += 1
            count[i, j] = n
    return count


def mandelbrot(re, im, limit):
    with parallel_chunksize(8):  # Some rows take far longer than others.
        return _mandelbrot(re, im, limit)


@parallel
def nbody(pos, vel, mass, steps, dt=0.01, soft=0.1):
    for _ in range(steps):
        axes = pos.T.copy()
        for i in prange(len(pos)):
            ax, ay, az = 0.0, 0.0, 0.0
            for j in range(len(pos)):
                dx, dy, dz = axes[0, j] - axes[0, i], axes[1, j] - axes[1, i], axes[2, j] - axes[2, i]
                squared = dx * dx + dy * dy + dz * dz + soft * soft
                w = mass[j] / (squared * np.sqrt(squared))
                ax += w * dx
                ay += w * dy
                az += w * dz
            for c, acceleration in enumerate((ax, ay, az)):
                vel[i, c] += dt * acceleration
                pos[i, c] += dt * vel[i, c]
    return pos, vel


@serial
def _payoff(rng, steps, vol):
    s, total = 100.0, 0.0
    for _ in range(steps):
        s *= np.exp(-0.5 * vol**2 / steps + vol / np.sqrt(steps) * rng.standard_normal())
        total += s
    return max(total / steps - 100, 0)


@parallel
def _asian_call(generators, paths, steps, vol):
    total = 0.0
    for part in prange(len(generators)):
        rng, (first, stop) = generators[np.int64(part)], _share(part, len(generators), paths)
        for _ in range(first, stop):
            total += _payoff(rng, steps, vol)
    return total / paths


def monte_carlo(paths, steps):
    return _asian_call(List(np.random.default_rng(1).spawn(get_num_threads())), paths, steps, 0.2)


@parallel
def _azimint(data, radius, bins, parts):
    lo, hi = radius[0], radius[0]
    for n in prange(len(radius)):
        lo, hi = min(lo, radius[n]), max(hi, radius[n])
    total, count = np.zeros((parts, bins)), np.zeros((parts, bins), np.int64)
    for part in prange(parts):
        first, stop = _share(part, parts, len(data))
        for n in range(first, stop):
            b = min(int((radius[n] - lo) * (bins / (hi - lo))), bins - 1)
            total[part, b] += data[n]
            count[part, b] += 1
    return total.sum(axis=0) / count.sum(axis=0)


def azimint(data, radius, bins):
    return _azimint(data, radius, bins, get_num_threads())


@parallel
def rolling_median(x, width):
    y = np.empty(len(x) - width + 1)
    for i in prange(len(y)):
        window = np.empty(width)  # Numba hoists this, so each thread has one.
        for k in range(width):
            value, j = x[i + k], k
            while j > 0 and window[j - 1] > value:
                window[j] = window[j - 1]
                j -= 1
            window[j] = value
        y[i] = window[width // 2]
    return y


@parallel
def fft(x):
    rows, n = x.shape
    bits, y = int(np.log2(n)), np.empty_like(x)
    twiddle = np.exp(-2j * np.pi * np.arange(n // 2) / n)
    for b in prange(rows):
        for i in range(n):
            r = 0
            for s in range(bits):
                r += ((i >> s) & 1) << (bits - 1 - s)
            y[b, r] = x[b, i]
        for s in range(bits):
            half = 1 << s
            for start in range(0, n, 2 * half):
                for k in range(half):
                    p, q = start + k, start + k + half
                    t = twiddle[k << (bits - 1 - s)] * y[b, q]
                    y[b, q] = y[b, p] - t
                    y[b, p] += t
    return y
