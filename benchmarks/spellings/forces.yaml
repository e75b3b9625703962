# Each body's acceleration towards all the others.
op: forces_workspace
attrs:
  soft: 0.01
inputs:
  p: float32[N, 3]
  mass: float32[N]
workspaces:
  r2: float32[N, N]
outputs:
  y: float32[N, 3]
compute: |
  r2[i, j] = sum((p[j, c] - p[i, c]) ** 2 for c in range(3)) + soft
  y[i, c] = sum(mass[j] * (p[j, c] - p[i, c]) / (r2[i, j] * sqrt(r2[i, j])) for j in range(N))
---
op: forces_helper
attrs:
  soft: 0.01
inputs:
  p: float32[N, 3]
  mass: float32[N]
outputs:
  y: float32[N, 3]
compute: |
  def pull(i, j):
      r2 = sum((p[j, k] - p[i, k]) ** 2 for k in range(3)) + soft
      return mass[j] / (r2 * sqrt(r2))

  y[i, c] = sum(pull(i, j) * (p[j, c] - p[i, c]) for j in range(N))
---
op: forces_loops
attrs:
  soft: 0.01
inputs:
  p: float32[N, 3]
  mass: float32[N]
outputs:
  y: float32[N, 3]
compute: |
  for i in range(N):
      ax, ay, az = 0.0, 0.0, 0.0
      for j in range(N):
          dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
          r2 = dx * dx + dy * dy + dz * dz + soft
          w = mass[j] / (r2 * sqrt(r2))
          ax += w * dx
          ay += w * dy
          az += w * dz
      y[i, 0] = ax
      y[i, 1] = ay
      y[i, 2] = az
