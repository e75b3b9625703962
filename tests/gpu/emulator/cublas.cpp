// The one product of cuBLAS that kernels call, by its documented meaning: column-major, C = op(A) op(B).
#include <stdio.h>

enum { FLOAT32 = 0, FLOAT16 = 2, COMPUTE_32F = 68, INVALID_VALUE = 7 };

static float element(const void *data, int type, long long at) {
    return type == FLOAT16 ? (float)((const _Float16 *)data)[at] : ((const float *)data)[at];
}

extern "C" {

int cublasCreate_v2(void **handle) {
    void **latest = new void *;
    return *handle = *latest = latest, 0;
}

int cublasSetMathMode(void *, int) { return 0; }

// cuBLAS repeats its results only while each handle keeps to one stream.
int cublasSetStream_v2(void **latest, void *stream) {
    if (*latest != latest && *latest != stream) fprintf(stderr, "cuBLAS: two streams share a handle\n");
    return *latest = stream, 0;
}

int cublasGemmStridedBatchedEx(void *, int a_op, int b_op, int m, int n, int k, const float *alpha, const void *a,
                               int a_type, int lda, long long a_stride, const void *b, int b_type, int ldb,
                               long long b_stride, const float *beta, void *c, int c_type, int ldc,
                               long long c_stride, int count, int compute_type, int) {
    if (lda < (a_op ? k : m) || ldb < (b_op ? n : k) || ldc < m) return INVALID_VALUE;
    if (*alpha != 1 || *beta != 0 || compute_type != COMPUTE_32F) return INVALID_VALUE;
    for (int matrix = 0; matrix < count; matrix++)
        for (int j = 0; j < n; j++)
            for (int i = 0; i < m; i++) {
                float sum = 0;
                for (int p = 0; p < k; p++)
                    sum += element(a, a_type, matrix * a_stride + (a_op ? p + i * lda : i + p * lda)) *
                           element(b, b_type, matrix * b_stride + (b_op ? j + p * ldb : p + j * ldb));
                const long long at = matrix * c_stride + i + j * ldc;
                if (c_type == FLOAT16) ((_Float16 *)c)[at] = sum;
                else ((float *)c)[at] = sum;
            }
    fprintf(stderr, "cuBLAS: %c%c\n", "NT"[a_op], "NT"[b_op]);
    return 0;
}
}
