op: doubled
doc: Twice `x`. `body` tells which body ran.
inputs:
  x: float32[N]
outputs:
  y: float32[N]
  body: int32[]
compute: |
  y[i] = 2 * x[i]
  body[()] = 0
passthrough:
  - language: c
    isa: avx2
    function: |
      #error "this body is for another instruction set"
  - language: c
    isa: neon
    preamble: "#include <arm_neon.h>"
    function: |
      int64_t i = 0;
      for (; i + 4 <= N; i += 4) vst1q_f32(y + i, vmulq_n_f32(vld1q_f32(x + i), 2));
      for (; i < N; i++) y[i] = 2 * x[i];
      body[0] = 1;
