op: fed_avg_finish
doc: The federated average of the clients that `fed_avg_add` has added up. `out=total` gives it in place.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  total: T[P]
  total_size: T[]
requires:
  - total_size[()] > 0
outputs:
  average: T[P]
compute: |
  average[p] = total[p] / total_size[()]
