"""NumPy, or SciPy where a user would reach for it. Where BLAS or LAPACK has the job, it is called."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, signal, sparse


def jacobi_2d(a, b, steps):
    for _ in range(steps):
        for old, new in ((a, b), (b, a)):
            new[1:-1, 1:-1] = 0.2 * (
                old[1:-1, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:] + old[2:, 1:-1] + old[:-2, 1:-1]
            )
    return a, b


def seidel_2d(a, steps):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            outer = a[i - 1] + a[i + 1]
            known = (outer[:-2] + outer[1:-1] + outer[2:] + a[i, 1:-1] + a[i, 2:]) / 9
            known[0] += a[i, 0] / 9
            a[i, 1:-1] = signal.lfilter([1], [1, -1 / 9], known)
    return a


def hdiff(f, coeff):
    lap = 4 * f[1:-1, 1:-1] - (f[2:, 1:-1] + f[:-2, 1:-1] + f[1:-1, 2:] + f[1:-1, :-2])
    flx, fly = np.diff(lap[:, 1:-1], axis=0), np.diff(lap[1:-1], axis=1)
    flx[flx * np.diff(f[1:-1, 2:-2], axis=0) > 0] = 0
    fly[fly * np.diff(f[2:-2, 1:-1], axis=1) > 0] = 0
    return f[2:-2, 2:-2] - coeff * (np.diff(flx, axis=0) + np.diff(fly, axis=1))


def thomas(lower, diag, upper, rhs):
    c, x = upper / diag, rhs / diag
    for k in range(1, rhs.shape[-1]):
        m = 1 / (diag[..., k] - lower[..., k] * c[..., k - 1])
        c[..., k] = upper[..., k] * m
        x[..., k] = (rhs[..., k] - lower[..., k] * x[..., k - 1]) * m
    for k in range(rhs.shape[-1] - 2, -1, -1):
        x[..., k] -= c[..., k] * x[..., k + 1]
    return x


def cavity_flow(u, v, p, steps, sweeps, dt, h, nu=0.1):
    c, e, w, n, s = np.s_[1:-1, 1:-1], np.s_[1:-1, 2:], np.s_[1:-1, :-2], np.s_[2:, 1:-1], np.s_[:-2, 1:-1]
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        ux, uy, vx, vy = ((f[hi] - f[lo]) / (2 * h) for f in (u, v) for hi, lo in ((e, w), (n, s)))
        b = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(sweeps):
            p[c] = (p[e] + p[w] + p[n] + p[s] - h * h * b) / 4
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0], p[-1] = p[1], 0
        for new, f, push in ((u, un, p[e] - p[w]), (v, vn, p[n] - p[s])):
            carried = un[c] * (f[c] - f[w]) + vn[c] * (f[c] - f[s]) + push / 2
            new[c] = f[c] - dt / h * carried + nu * dt / (h * h) * (f[e] + f[w] + f[n] + f[s] - 4 * f[c])
        u[-1] = 1
    return u, v, p


def life(board):
    rows = board + np.roll(board, 1, 0) + np.roll(board, -1, 0)
    block = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1)
    return ((block == 3) | ((block == 4) & (board == 1))).view(np.uint8)


cholesky = np.linalg.cholesky


def lu(a):
    """The matrix is diagonally dominant, so LAPACK swaps no rows."""
    return linalg.lu_factor(a)[0]


def trmm(a, b):
    return 1.5 * (b + np.tril(a, -1).T @ b)


def gemver(a, u1, v1, u2, v2, y, z):
    a += np.outer(u1, v1) + np.outer(u2, v2)
    x = 1.2 * (y @ a) + z
    return a, x, 1.5 * (a @ x)


def atax(a, x):
    return (a @ x) @ a


def covariance(data):
    return np.cov(data, rowvar=False)


def spmv(indptr, indices, data, x):
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, len(x))) @ x


def dtw(a, b):
    row = np.concatenate([[0], np.full(len(b), np.inf)])
    for value in a:
        step = np.abs(value - b)
        along = np.cumsum(step)
        row = np.concatenate(
            [[np.inf], along + np.minimum.accumulate(step + np.minimum(row[1:], row[:-1]) - along)]
        )
    return row[-1]


def mandelbrot(re, im, limit):
    c = (re + 1j * im[:, None]).ravel()
    z, alive, count = np.zeros_like(c), np.arange(c.size), np.zeros(c.size, np.int32)
    for _ in range(limit):
        count[alive] += 1
        z = z * z + c
        keep = z.real**2 + z.imag**2 <= 4
        z, c, alive = z[keep], c[keep], alive[keep]
    return count.reshape(len(im), len(re))


def nbody(pos, vel, mass, steps, dt=0.01, soft=0.1):
    for _ in range(steps):
        offset = pos.T[:, None, :] - pos.T[:, :, None]
        vel += dt * ((offset * ((offset**2).sum(axis=0) + soft**2) ** -1.5) @ mass).T
        pos += dt * vel
    return pos, vel


def monte_carlo(paths, steps, vol=0.2):
    shocks = np.random.default_rng(1).standard_normal((paths, steps))
    s = 100 * np.exp(np.cumsum(-0.5 * vol**2 / steps + vol / np.sqrt(steps) * shocks, axis=1))
    return np.maximum(s.mean(axis=1) - 100, 0).mean()


def markov(p, move, steps):
    for _ in range(steps):
        p = p @ move
    return p


def azimint(data, radius, bins):
    return np.histogram(radius, bins, weights=data)[0] / np.histogram(radius, bins)[0]


def crc16(data):
    crc = 0xFFFF
    for byte in data.tolist():
        for _ in range(8):
            if (crc ^ byte) & 1:
                crc = (crc >> 1) ^ 0x8408
            else:
                crc >>= 1
            byte >>= 1
    return ~crc & 0xFFFF


def rolling_median(x, width):
    return np.median(sliding_window_view(x, width), axis=1)


fft = np.fft.fft
