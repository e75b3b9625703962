op: gray_scott
doc: Two chemicals that react and diffuse on a torus, where u + 2v gives 3v.
attrs:
  steps: {type: int}
  feed: 0.037
  kill: 0.06
inputs:
  u0: float32[H, W]
  v0: float32[H, W]
outputs:
  u: {updates: u0}
  v: {updates: v0}
compute: |
  def laplacian(c, i, j):
      return c[(i - 1) % H, j] + c[(i + 1) % H, j] + c[i, (j - 1) % W] + c[i, (j + 1) % W] - 4 * c[i, j]

  for t in range(steps):
      u[i, j], v[i, j] = (
          u[i, j] + 0.2 * laplacian(u, i, j) - u[i, j] * v[i, j] ** 2 + feed * (1 - u[i, j]),
          v[i, j] + 0.1 * laplacian(v, i, j) + u[i, j] * v[i, j] ** 2 - (feed + kill) * v[i, j],
      )
