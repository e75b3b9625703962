op: adamw
doc: One step of Adam with decoupled weight decay, in place, as `torch.optim.AdamW`. `step` counts from 1.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  lr: 1e-3
  beta1: 0.9
  beta2: 0.999
  eps: 1e-8
  weight_decay: 0.01
  step: 1
requires:
  - step >= 1
  - 0 <= beta1 < 1 and 0 <= beta2 < 1
inputs:
  weight: T[...]
  m: T[...]
  v: T[...]
  grad: T[...]
outputs:
  new_weight: {updates: weight}
  new_m: {updates: m}
  new_v: {updates: v}
compute: |
  new_m[...] = beta1 * m[...] + (1 - beta1) * grad[...]
  new_v[...] = beta2 * v[...] + (1 - beta2) * grad[...] ** 2
  new_weight[...] = (1 - lr * weight_decay) * weight[...] - lr / (1 - beta1 ** step) * new_m[...] / (
      sqrt(new_v[...] * (1 / (1 - beta2 ** step))) + eps
  )
