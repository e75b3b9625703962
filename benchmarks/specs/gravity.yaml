op: gravity
doc: Each body's acceleration towards all the others.
attrs:
  softening: 0.01
inputs:
  position: float32[N, 3]
  mass: float32[N]
workspaces:
  pull: float32[N, N]
outputs:
  acceleration: float32[N, 3]
compute: |
  pull[i, j] = mass[j] * rsqrt(sum((position[j, c] - position[i, c]) ** 2 for c in range(3)) + softening) ** 3
  acceleration[i, c] = sum(pull[i, j] * (position[j, c] - position[i, c]) for j in range(N))
