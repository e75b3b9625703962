op: origin_distance
doc: Each point's distance to the origin.
inputs:
  points: float32[N, D]
outputs:
  y: float32[N]
compute: |
  y[n] = sqrt(sum(points[n, d] ** 2 for d in range(D)))
