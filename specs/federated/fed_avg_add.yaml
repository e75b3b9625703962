op: fed_avg_add
doc: |
  Add one client's weights to a running federated average, in place.

  Start `total` and `total_size` at zero, call this as each client reports, then call `fed_avg_finish`.
  Unlike `fed_avg`, it never needs all the clients' weights at once.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  total: T[P]
  total_size: T[]
  weights: T[P]
  data_size:
    type: T[]
    doc: The client's number of samples.
requires:
  - data_size[()] >= 0
outputs:
  new_total: {updates: total}
  new_total_size: {updates: total_size}
compute: |
  new_total[p] = total[p] + data_size[()] * weights[p]
  new_total_size[()] = total_size[()] + data_size[()]
