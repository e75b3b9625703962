op: linear_ce
doc: >-
  A language model's head and its loss, `cross_entropy(x @ weight.T, label)`, without keeping the logits. The
  losses are not averaged. A negative label, such as torch's -100, has a loss of 0, and one beyond the
  vocabulary raises IndexError.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[N, D]
  weight:
    type: T[V, D]
    doc: One row for each word, as `torch.nn.Linear` stores it.
  label: int64[N]
workspaces:
  logit: T[N, V]
  top: T[N]
outputs:
  loss: T[N]
compute: |
  logit[n, v] = sum(x[n, d] * weight[v, d] for d in range(D))
  top[n] = max(logit[n, v] for v in range(V))
  loss[n] = 0 if label[n] < 0 else (
      top[n] - logit[n, label[n]] + log(sum(exp(logit[n, v] - top[n]) for v in range(V)))
  )
examples:
  - inputs: {x: [[0], [1], [1]], weight: [[1], [2]], label: [1, 0, -100]}
    outputs: {loss: [0.69315, 1.31326, 0]}
  - sizes: {N: 512, D: 256, V: 8192}
    ranges: {label: [0, V], weight: [-0.1, 0.1]}
