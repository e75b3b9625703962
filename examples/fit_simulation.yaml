op: record_waves
doc: Rings a membrane at one point, and records each step of a row of microphones.
attrs:
  steps: {type: int}
inputs:
  stiffness: float32[H, W]
  damping: float32[]
requires:
  - steps >= 0 and H >= 3
workspaces:
  height: float32[H, W]
  speed: float32[H, W]
outputs:
  heard: float32[steps, W]
compute: |
  height[i, j] = exp(-((i - H / 4) ** 2 + (j - W / 3) ** 2) / 32)
  speed[i, j] = 0
  for t in range(steps):
      for i in range(1, H - 1):
          for j in range(1, W - 1):
              bend = height[i - 1, j] + height[i + 1, j] + height[i, j - 1] + height[i, j + 1] - 4 * height[i, j]
              speed[i, j] += stiffness[i, j] * bend - damping * speed[i, j]
      height[i, j] = height[i, j] + speed[i, j]
      for j in range(W):
          heard[t, j] = height[H - 2, j]
