/* Matrix products, one tile at a time. A kernel supplies the operands and finishes the tile. */
#ifndef OPKILN_PRODUCT_H
#define OPKILN_PRODUCT_H

#include "runtime/kernel.h"

/* Strides in elements: along the operand's own axis, and along the summed one. The rows of a result are `stride`
 * apart, and have room for a whole number of pairs of vectors. */
typedef struct {
    const void *first;
    int64_t stride, depth_stride;
} ok_matrix;

/* Tiles depend on the number of threads, and on `most_rows` and `most_columns` unless those are 0. The order in
 * which terms are added does not. */
typedef struct {
    int64_t rows, columns, depth; /* of the whole product */
    int64_t tile_rows, tile_columns, tile_stride;
    int64_t panel_size; /* elements of scratch for packed operands */
} ok_product;

static inline void ok_clear(ok_matrix result, int64_t rows, int64_t columns, int64_t element_bytes) {
    for (int64_t row = 0; row < rows; row++)
        __builtin_memset((char *)result.first + row * result.stride * element_bytes, 0, (size_t)(columns * element_bytes));
}

#define OK_DECLARE_PLAN(name)                                                                    \
    ok_product ok_plan_##name(const ok_task *task, int64_t rows, int64_t columns, int64_t depth, \
                              int64_t count, int64_t most_rows, int64_t most_columns)

/* Each element of an integer operand is a word of two int16s or four bytes. */
#define OK_DECLARE_PRODUCT(name, type)                                                                 \
    OK_DECLARE_PLAN(name);                                                                             \
    void ok_multiply_##name(const ok_product *product, type *panels, ok_matrix result, ok_matrix left, \
                            ok_matrix right, int64_t rows, int64_t columns, int64_t depth, bool adds)

/* A right operand that is packed already: `stride` parts its panels, which are lines of OK_PANEL columns. Only
 * quantised `values` have the others, in which a line serves `depth_stride` terms. A single zero point has
 * the `stride` 0. */
#define OK_PANEL 16
typedef struct {
    ok_matrix values, scales, zeros;
} ok_weights;

/* The sum has `runs` runs of `depth` terms, which lie `depth_stride` apart on the left. `starts` has the offset
 * of each row from `left.first`, and then that of each run from its row. */
#define OK_DECLARE_PANELS(name, type)                                                                           \
    OK_DECLARE_PLAN(name);                                                                                      \
    void ok_multiply_##name(const ok_product *product, const int64_t *starts, ok_matrix result, ok_matrix left, \
                            const ok_weights *right, int64_t rows, int64_t columns, int64_t depth, int64_t runs)

#endif
