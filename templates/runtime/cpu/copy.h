#ifndef OPKILN_COPY_H
#define OPKILN_COPY_H

#include <stdint.h>

/* Copies between two layouts of one shape. Strides count elements, of 1, 2, 4 or 8 bytes. */
void ok_copy(void *target, const int64_t *target_strides, const void *source, const int64_t *source_strides,
             const int64_t *shape, int rank, int element_bytes);

#endif
