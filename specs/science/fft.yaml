op: fft
doc: |
  The discrete Fourier transform along the last axis, or along `axis`, as `numpy.fft.fft`.

  With `inverse` it is `numpy.fft.ifft`, which divides by the length. Any length takes N log N steps. A power of
  two is the fastest: any other is a convolution of two to four times its length, by Bluestein's method.
  Threads share out the rows.
types:
  T: [complex64, complex128]
attrs:
  inverse: false
inputs:
  x: T[..., N]
dims:
  Levels: int64(ceil(log2(max(N if N & (N - 1) == 0 else 2 * N - 1, 1))))
  M: 2 ** Levels
  Q: M // 4
workspaces:
  root: T[M]
  chirp: T[N]
  response: T[M]
  spare: T[M]
  values: T[..., M]
  sums: T[..., 4, Q]
outputs:
  y: T[..., N]
compute: |
  root[m] = exp(-2j * pi * m / M)

  # Bluestein's chirp and its spectrum, which all rows share.
  chirp[n] = exp(-1j * pi * (n * n % (2 * N)) / N) if M > N else 1
  response[m] = conj(chirp[min(m, M - m)]) / M if M > N and min(m, M - m) < N else 0
  for level in range(Levels if M > N else 0):
      for m in range(M):
          first, width = m >> (level + 1) << level, 1 << level
          low, high = response[first + (m & width - 1)], response[first + (m & width - 1) + M // 2]
          spare[m] = (low - high) * root[first] if m & width else low + high
      for m in range(M):
          response[m] = spare[m]

  # Stockham's algorithm in radix 4. A convolution takes it twice.
  values[..., m] = (conj(x[..., m]) if inverse else x[..., m]) * chirp[m] if m < N else 0
  for turn in range(2 if M > N else 1):
      if turn == 1:
          for m in range(M):
              values[..., m] = conj(values[..., m] * response[m])
      for level in range(0, Levels - 1, 2):
          for k in range(Q):
              a, b, c, d = values[..., k], values[..., k + Q], values[..., k + 2 * Q], values[..., k + 3 * Q]
              sums[..., 0, k] = (a + c) + (b + d)
              sums[..., 1, k] = (a - c) - 1j * (b - d)
              sums[..., 2, k] = (a + c) - (b + d)
              sums[..., 3, k] = (a - c) + 1j * (b - d)
          for m in range(M):
              start, quarter = m >> (level + 2) << level, m >> level & 3
              values[..., m] = sums[..., quarter, start + (m & (1 << level) - 1)] * root[quarter * start]
      if Levels % 2 == 1:
          for k in range(M // 2):
              a, b = values[..., k], values[..., k + M // 2]
              values[..., k], values[..., k + M // 2] = a + b, a - b

  y[..., n] = conj(values[..., n]) * chirp[n] if M > N else values[..., n]
  y[..., n] = conj(y[..., n]) / N if inverse else y[..., n]
examples:
  - inputs: {x: [1, 2j, 0, -1]}
    outputs: {y: [2j, 3-1j, 2-2j, -1+1j]}
  - inputs: {x: [3, 0, 0]}
    attrs: {inverse: true}
    outputs: {y: [1, 1, 1]}
  - sizes: {"...": [64], N: 1024}
