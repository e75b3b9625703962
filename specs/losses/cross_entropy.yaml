op: cross_entropy
doc: >-
  The cross-entropy of each row of logits against its class label, in nats. The losses are not averaged: this
  is torch's `reduction="none"`. Classes lie along the last axis, or along `axis`. A label that is neither a
  class nor `ignore_index` raises IndexError.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  ignore_index: {type: int, default: -100, doc: A label whose loss is 0.}
  label_smoothing:
    type: float
    default: 0.0
    doc: The share of the target that is spread evenly over all classes.
inputs:
  logits:
    type: T[..., Classes]
    doc: Scores before softmax. -inf rules a class out.
  labels: int64[...]
requires:
  - 0 <= label_smoothing <= 1
workspaces:
  top: T[...]
  log_total: T[...]
outputs:
  loss: T[...]
compute: |
  top[...] = max(logits[..., c] for c in range(Classes))
  log_total[...] = log(sum(exp(logits[..., c] - top[...]) for c in range(Classes)))
  def surprise(c):
      return (top[...] - logits[..., c]) + log_total[...]
  # Without smoothing, a class that is ruled out must not turn the loss into 0 * inf.
  loss[...] = 0 if labels[...] == ignore_index else (
      (1 - label_smoothing) * surprise(labels[...])
      + (label_smoothing / Classes * sum(surprise(c) for c in range(Classes)) if label_smoothing > 0 else 0)
  )
examples:
  - inputs: {logits: [[0, 0], [1000, 1001], [5, 7]], labels: [1, 0, -100]}
    outputs: {loss: [0.69315, 1.31326, 0]}
  - sizes: {"...": [1024], Classes: 1000}
    ranges: {labels: [0, Classes]}
