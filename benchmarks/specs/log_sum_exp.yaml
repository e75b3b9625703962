op: log_sum_exp
doc: The logarithm of each row's sum of exponentials.
inputs:
  x: float32[..., D]
workspaces:
  top: float32[...]
outputs:
  y: float32[...]
compute: |
  top[...] = max(x[..., d] for d in range(D))
  y[...] = top[...] + log(sum(exp(x[..., d] - top[...]) for d in range(D)))
