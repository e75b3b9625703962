/* The little of cuBLAS's API that is used, so that building needs none of its headers. */
#ifndef OPKILN_CUBLAS_API_H
#define OPKILN_CUBLAS_API_H

typedef int cublasStatus_t;
typedef int cublasMath_t;
typedef int cublasOperation_t;
typedef int cublasComputeType_t;
typedef int cublasGemmAlgo_t;
typedef int cudaDataType;
typedef struct cublasContext *cublasHandle_t;
typedef struct CUstream_st *cudaStream_t;

#define CUDA_R_32F 0
#define CUDA_R_64F 1
#define CUDA_R_16F 2
#define CUDA_R_16BF 14
#define CUBLAS_OP_N 0
#define CUBLAS_OP_T 1
#define CUBLAS_COMPUTE_32F 68
#define CUBLAS_COMPUTE_64F 70
#define CUBLAS_GEMM_DEFAULT (-1)
#define CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION 16

/* Each by the name that the library exports. */
#define OK_CUBLAS_FUNCTIONS(F)                                                                              \
    F(cublasStatus_t, cublasCreate_v2, cublasHandle_t *)                                                    \
    F(cublasStatus_t, cublasSetMathMode, cublasHandle_t, cublasMath_t)                                      \
    F(cublasStatus_t, cublasSetStream_v2, cublasHandle_t, cudaStream_t)                                     \
    F(cublasStatus_t, cublasGemmStridedBatchedEx, cublasHandle_t, cublasOperation_t, cublasOperation_t,     \
      int, int, int, const void *, const void *, cudaDataType, int, long long, const void *, cudaDataType, \
      int, long long, const void *, void *, cudaDataType, int, long long, int, cublasComputeType_t,         \
      cublasGemmAlgo_t)

#endif
