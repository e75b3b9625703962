/* Hands large plain matrix products to cuBLAS, which is loaded when the first one comes, if it is there. */
#ifndef OPKILN_CUBLAS_H
#define OPKILN_CUBLAS_H

#include "gpu/job.h"

/* The strides count elements from one matrix, one row and one column to the next. */
typedef struct {
    void *data;
    ok_dtype dtype;
    i64 matrix_stride, row_stride, column_stride;
} ok_matrices;

typedef struct {
    i64 count, rows, columns, depth;
    ok_matrices left, right, result;
} ok_product;

/* Whether cuBLAS takes it. If not, nothing has been done. */
bool ok_offer_product(ok_job *job, const ok_product *product);

/* The same, into a new, packed workspace, which becomes `product->result`. */
bool ok_offer_sums(ok_job *job, ok_product *product, ok_dtype dtype);

#endif
