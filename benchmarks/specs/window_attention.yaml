op: window_attention
doc: Causal attention to the last `window` positions, with scores that cannot pass `cap`.
attrs:
  window: 256
  cap: 30.0
inputs:
  q: float32[H, S, D]
  k: float32[H, S, D]
  v: float32[H, S, D]
workspaces:
  score: float32[H, S, S]
  top: float32[H, S]
  w: float32[H, S, S]
  total: float32[H, S]
outputs:
  y: float32[H, S, D]
compute: |
  score[h, i, j] = (
      cap * tanh(sum(q[h, i, d] * k[h, j, d] for d in range(D)) / sqrt(D) / cap) if j <= i and i - j < window
      else -inf
  )
  top[h, i] = max(score[h, i, j] for j in range(S))
  w[h, i, j] = exp(score[h, i, j] - top[h, i])
  total[h, i] = sum(w[h, i, j] for j in range(S))
  y[h, i, d] = sum(w[h, i, j] * v[h, j, d] for j in range(S)) / total[h, i]
