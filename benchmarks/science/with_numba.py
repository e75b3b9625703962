"""Numba as most users write it: plain loops under `njit`, with no fastmath and no bounds checks."""

import numpy as np
from numba import njit

plain = njit(cache=True)


@plain
def jacobi_2d(a, b, steps):
    n = len(a)
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                b[i, j] = 0.2 * (a[i, j] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j] + a[i - 1, j])
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                a[i, j] = 0.2 * (b[i, j] + b[i, j - 1] + b[i, j + 1] + b[i + 1, j] + b[i - 1, j])
    return a, b


@plain
def seidel_2d(a, steps):
    n = len(a)
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                total = 0.0
                for p in range(-1, 2):
                    for q in range(-1, 2):
                        total += a[i + p, j + q]
                a[i, j] = total / 9
    return a


@plain
def limited(flux, slope):
    return 0.0 if flux * slope > 0 else flux


@plain
def hdiff(f, coeff):
    ni, nj, nk = coeff.shape
    lap, result = np.empty((ni + 2, nj + 2, nk)), np.empty_like(coeff)
    for i in range(ni + 2):
        for j in range(nj + 2):
            for k in range(nk):
                lap[i, j, k] = 4 * f[i + 1, j + 1, k] - (
                    f[i + 2, j + 1, k] + f[i, j + 1, k] + f[i + 1, j + 2, k] + f[i + 1, j, k]
                )
    for i in range(ni):
        for j in range(nj):
            for k in range(nk):
                here, mid = lap[i + 1, j + 1, k], f[i + 2, j + 2, k]
                east = limited(lap[i + 2, j + 1, k] - here, f[i + 3, j + 2, k] - mid)
                west = limited(here - lap[i, j + 1, k], mid - f[i + 1, j + 2, k])
                north = limited(lap[i + 1, j + 2, k] - here, f[i + 2, j + 3, k] - mid)
                south = limited(here - lap[i + 1, j, k], mid - f[i + 2, j + 1, k])
                result[i, j, k] = mid - coeff[i, j, k] * (east - west + north - south)
    return result


@plain
def thomas(lower, diag, upper, rhs):
    ni, nj, nk = rhs.shape
    x, c, d = np.empty_like(rhs), np.empty(nk), np.empty(nk)
    for i in range(ni):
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


@plain
def cavity_flow(u, v, p, steps, sweeps, dt, h, nu=0.1):
    n = len(u)
    b = np.zeros_like(u)
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                ux = (u[i, j + 1] - u[i, j - 1]) / (2 * h)
                uy = (u[i + 1, j] - u[i - 1, j]) / (2 * h)
                vx = (v[i, j + 1] - v[i, j - 1]) / (2 * h)
                vy = (v[i + 1, j] - v[i - 1, j]) / (2 * h)
                b[i, j] = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
        for _ in range(sweeps):
            pn = p.copy()
            for i in range(1, n - 1):
                for j in range(1, n - 1):
                    p[i, j] = (
                        pn[i, j + 1] + pn[i, j - 1] + pn[i + 1, j] + pn[i - 1, j] - h * h * b[i, j]
                    ) / 4
            for i in range(n):
                p[i, n - 1], p[i, 0] = p[i, n - 2], p[i, 1]
            for j in range(n):
                p[0, j], p[n - 1, j] = p[1, j], 0
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                uc, vc = un[i, j], vn[i, j]
                carried = (
                    uc * (uc - un[i, j - 1]) + vc * (uc - un[i - 1, j]) + (p[i, j + 1] - p[i, j - 1]) / 2
                )
                spread = un[i, j + 1] + un[i, j - 1] + un[i + 1, j] + un[i - 1, j] - 4 * uc
                u[i, j] = uc - dt / h * carried + nu * dt / (h * h) * spread
                carried = (
                    uc * (vc - vn[i, j - 1]) + vc * (vc - vn[i - 1, j]) + (p[i + 1, j] - p[i - 1, j]) / 2
                )
                spread = vn[i, j + 1] + vn[i, j - 1] + vn[i + 1, j] + vn[i - 1, j] - 4 * vc
                v[i, j] = vc - dt / h * carried + nu * dt / (h * h) * spread
        u[n - 1] = 1
    return u, v, p


@plain
def life(board):
    h, w = board.shape
    after = np.empty_like(board)
    for i in range(h):
        for j in range(w):
            block = 0
            for p in range(-1, 2):
                for q in range(-1, 2):
                    block += board[(i + p) % h, (j + q) % w]
            after[i, j] = block == 3 or (board[i, j] == 1 and block == 4)
    return after


@plain
def cholesky(a):
    low = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= low[i, k] * low[j, k]
            low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
    return low


@plain
def lu(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return a


@plain
def trmm(a, b):
    m, n = b.shape
    y = b.copy()
    for i in range(m):
        for k in range(i + 1, m):
            for j in range(n):
                y[i, j] += a[k, i] * b[k, j]
    return 1.5 * y


@plain
def gemver(a, u1, v1, u2, v2, y, z):
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] += u1[i] * v1[j] + u2[i] * v2[j]
    x = 1.2 * (y @ a) + z
    return a, x, 1.5 * (a @ x)


@plain
def atax(a, x):
    return (a @ x) @ a


@plain
def covariance(data):
    centred = data - data.sum(axis=0) / len(data)
    return centred.T @ centred / (len(data) - 1)


@plain
def spmv(indptr, indices, data, x):
    y = np.empty(len(indptr) - 1)
    for r in range(len(y)):
        total = 0.0
        for k in range(indptr[r], indptr[r + 1]):
            total += data[k] * x[indices[k]]
        y[r] = total
    return y


@plain
def dtw(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + min(cost[i - 1, j], cost[i - 1, j - 1], cost[i, j - 1])
    return cost[-1, -1]


@plain
def mandelbrot(re, im, limit):
    count = np.zeros((len(im), len(re)), np.int32)
    for i in range(len(im)):
        for j in range(len(re)):
            z, c, n = 0j, complex(re[j], im[i]), 0
            while n < limit and z.real**2 + z.imag**2 <= 4:
                z = z * z + c
                n += 1
            count[i, j] = n
    return count


@plain
def nbody(pos, vel, mass, steps, dt=0.01, soft=0.1):
    for _ in range(steps):
        for i in range(len(pos)):
            ax, ay, az = 0.0, 0.0, 0.0
            for j in range(len(pos)):
                dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
                w = mass[j] * (dx**2 + dy**2 + dz**2 + soft**2) ** -1.5
                ax += w * dx
                ay += w * dy
                az += w * dz
            vel[i, 0] += dt * ax
            vel[i, 1] += dt * ay
            vel[i, 2] += dt * az
        pos += dt * vel
    return pos, vel


@plain
def _asian_call(rng, paths, steps, vol):
    total = 0.0
    for _ in range(paths):
        s, mean = 100.0, 0.0
        for _ in range(steps):
            s *= np.exp(-0.5 * vol**2 / steps + vol / np.sqrt(steps) * rng.standard_normal())
            mean += s / steps
        total += max(mean - 100, 0)
    return total / paths


def monte_carlo(paths, steps):
    return _asian_call(np.random.default_rng(1), paths, steps, 0.2)


@plain
def markov(p, move, steps):
    for _ in range(steps):
        p = p @ move
    return p


@plain
def azimint(data, radius, bins):
    lo, hi = radius.min(), radius.max()
    total, count = np.zeros(bins), np.zeros(bins, np.int64)
    for n in range(len(data)):
        b = min(int((radius[n] - lo) * (bins / (hi - lo))), bins - 1)
        total[b] += data[n]
        count[b] += 1
    return total / count


@plain
def crc16(data):
    crc = 0xFFFF
    for byte in data:
        for _ in range(8):
            if (crc ^ byte) & 1:
                crc = (crc >> 1) ^ 0x8408
            else:
                crc >>= 1
            byte >>= 1
    return ~crc & 0xFFFF


@plain
def rolling_median(x, width):
    y, window = np.empty(len(x) - width + 1), np.empty(width)
    for i in range(len(y)):
        for k in range(width):
            value, j = x[i + k], k
            while j > 0 and window[j - 1] > value:
                window[j] = window[j - 1]
                j -= 1
            window[j] = value
        y[i] = window[width // 2]
    return y


@plain
def fft(x):
    rows, n = x.shape
    bits, y = int(np.log2(n)), np.empty_like(x)
    twiddle = np.exp(-2j * np.pi * np.arange(n // 2) / n)
    for b in range(rows):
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
