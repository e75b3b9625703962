op: sparse_adam
doc: |
  One step of `torch.optim.SparseAdam` on the rows that `indices` names, in place. `step` counts from 1.

  Other rows are not touched, and their moments do not decay. A repeated index takes one step for each of its
  gradients, in order; torch sums them first, which `scatter_add` can do. As in torch, `eps` is added before
  the bias correction, where `adam` adds it after.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  lr: 1e-3
  beta1: 0.9
  beta2: 0.999
  eps: 1e-8
  step: 1
requires:
  - step >= 1
  - 0 <= beta1 < 1 and 0 <= beta2 < 1
inputs:
  weight: T[Rows, D]
  m: T[Rows, D]
  v: T[Rows, D]
  indices: int64[N]
  grad: T[N, D]
outputs:
  new_weight: {updates: weight}
  new_m: {updates: m}
  new_v: {updates: v}
compute: |
  def step_size():
      return lr * sqrt(1 - beta2 ** step) / (1 - beta1 ** step)

  for n in range(N):
      row = indices[n]
      for d in range(D):
          new_m[row, d] = beta1 * new_m[row, d] + (1 - beta1) * grad[n, d]
          new_v[row, d] = beta2 * new_v[row, d] + (1 - beta2) * grad[n, d] ** 2
          new_weight[row, d] -= step_size() * new_m[row, d] / (sqrt(new_v[row, d]) + eps)
