op: non_max_suppression
doc: |
  The indices of the best boxes that do not overlap a better one, by descending score.

  The best remaining box is kept, and those whose intersection over union with it exceeds `iou_threshold` are
  dropped, until none remains or `limit` are kept. The lower index wins a tie. A box whose score is NaN or
  below `score_threshold` is never kept.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  iou_threshold: 0.5
  score_threshold: -.inf
  limit: {type: int, default: N}
inputs:
  boxes:
    type: T[N, 4]
    doc: Corners (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2.
  scores: T[N]
requires:
  - 0 <= iou_threshold <= 1
  - limit >= 0
dims:
  Kept: {at_most: N}
workspaces:
  remains: bool[N]
outputs:
  keep: int64[Kept]
compute: |
  def area(a):
      return (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])

  def iou(a, b):
      width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
      height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
      shared = max(width, 0) * max(height, 0)
      return shared / (area(a) + area(b) - shared)

  remains[n] = scores[n] >= score_threshold
  for turn in range(min(limit, N)):
      best = argmax(scores[n] for n in range(N) if remains[n])
      if best < 0:
          break
      keep[Kept] = best
      Kept += 1
      for n in range(N):
          remains[n] = remains[n] and n != best and not iou(best, n) > iou_threshold
examples:
  - inputs:
      boxes: [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]
      scores: [0.8, 0.9, 0.3]
    outputs: {keep: [1, 2]}
