/* Compiles and links only where the compiler has OpenMP and its run-time library is installed. */
#include <omp.h>

int count_threads(void) {
    int threads = 0;
#pragma omp parallel
#pragma omp single
    threads = omp_get_num_threads();
    return threads;
}
