# Causal attention with rotary positions.
op: attention_selected
inputs:
  q: float32[H, S, 2 * P]
  k: float32[H, S, 2 * P]
  v: float32[H, S, 2 * P]
  co: float32[S, P]
  si: float32[S, P]
workspaces:
  rq: float32[H, S, 2 * P]
  rk: float32[H, S, 2 * P]
  score: float32[H, S, S]
  top: float32[H, S]
  w: float32[H, S, S]
  total: float32[H, S]
outputs:
  y: float32[H, S, 2 * P]
compute: |
  rq[h, s, d] = (
      q[h, s, d] * co[s, d] - q[h, s, d + P] * si[s, d] if d < P
      else q[h, s, d] * co[s, d - P] + q[h, s, d - P] * si[s, d - P]
  )
  rk[h, s, d] = (
      k[h, s, d] * co[s, d] - k[h, s, d + P] * si[s, d] if d < P
      else k[h, s, d] * co[s, d - P] + k[h, s, d - P] * si[s, d - P]
  )
  score[h, i, j] = -inf if j > i else sum(rq[h, i, d] * rk[h, j, d] for d in range(2 * P)) / sqrt(2 * P)
  top[h, i] = max(score[h, i, j] for j in range(S))
  w[h, i, j] = exp(score[h, i, j] - top[h, i])
  total[h, i] = sum(w[h, i, j] for j in range(S))
  y[h, i, d] = sum(w[h, i, j] * v[h, j, d] for j in range(S)) / total[h, i]
---
op: attention_added
inputs:
  q: float32[H, S, 2 * P]
  k: float32[H, S, 2 * P]
  v: float32[H, S, 2 * P]
  co: float32[S, P]
  si: float32[S, P]
workspaces:
  rq: float32[H, S, 2 * P]
  rk: float32[H, S, 2 * P]
  score: float32[H, S, S]
  top: float32[H, S]
  w: float32[H, S, S]
  total: float32[H, S]
outputs:
  y: float32[H, S, 2 * P]
compute: |
  rq[h, s, d] = (
      q[h, s, d] * co[s, d] - q[h, s, d + P] * si[s, d] if d < P
      else q[h, s, d] * co[s, d - P] + q[h, s, d - P] * si[s, d - P]
  )
  rk[h, s, d] = (
      k[h, s, d] * co[s, d] - k[h, s, d + P] * si[s, d] if d < P
      else k[h, s, d] * co[s, d - P] + k[h, s, d - P] * si[s, d - P]
  )
  score[h, i, j] = sum(rq[h, i, d] * rk[h, j, d] for d in range(2 * P)) / sqrt(2 * P) + (0 if j <= i else -inf)
  top[h, i] = max(score[h, i, j] for j in range(S))
  w[h, i, j] = exp(score[h, i, j] - top[h, i])
  total[h, i] = sum(w[h, i, j] for j in range(S))
  y[h, i, d] = sum(w[h, i, j] * v[h, j, d] for j in range(S)) / total[h, i]
---
op: attention_ranges
inputs:
  q: float32[H, S, 2 * P]
  k: float32[H, S, 2 * P]
  v: float32[H, S, 2 * P]
  co: float32[S, P]
  si: float32[S, P]
workspaces:
  rq: float32[H, S, 2 * P]
  rk: float32[H, S, 2 * P]
  score: float32[H, S, S]
  top: float32[H, S]
  w: float32[H, S, S]
  total: float32[H, S]
outputs:
  y: float32[H, S, 2 * P]
compute: |
  rq[h, s, d] = (
      q[h, s, d] * co[s, d] - q[h, s, d + P] * si[s, d] if d < P
      else q[h, s, d] * co[s, d - P] + q[h, s, d - P] * si[s, d - P]
  )
  rk[h, s, d] = (
      k[h, s, d] * co[s, d] - k[h, s, d + P] * si[s, d] if d < P
      else k[h, s, d] * co[s, d - P] + k[h, s, d - P] * si[s, d - P]
  )
  score[h, i, j] = sum(rq[h, i, d] * rk[h, j, d] for d in range(2 * P)) / sqrt(2 * P)
  top[h, i] = max(score[h, i, j] for j in range(i + 1))
  w[h, i, j] = exp(score[h, i, j] - top[h, i])
  total[h, i] = sum(w[h, i, j] for j in range(i + 1))
  y[h, i, d] = sum(w[h, i, j] * v[h, j, d] for j in range(i + 1)) / total[h, i]
