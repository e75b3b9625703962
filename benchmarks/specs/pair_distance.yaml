op: pair_distance
doc: The distance between every two points.
inputs:
  points: float32[N, D]
outputs:
  y: float32[N, N]
compute: |
  y[i, j] = sqrt(sum((points[i, d] - points[j, d]) ** 2 for d in range(D)))
