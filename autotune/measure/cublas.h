/* cuBLAS and cuBLASLt as peers in the benchmark. They are opened at run time, and only there. */
#ifndef SC_CUBLAS_H
#define SC_CUBLAS_H

#include "autotune/db/row.h"
#include "autotune/measure/fixture.h"

typedef struct sc_cublas sc_cublas;

/* Fails with SHAPECUT_ERROR_UNSUPPORTED if the libraries are absent, or the device is not theirs. */
shapecut_status sc_cublas_open(const sc_buffers *buffers, sc_cublas **blas);
void sc_cublas_close(sc_cublas *blas); /* NULL is allowed */

/* The fixture is a `linear` with dense weights and no bias. `lt` takes the best of cuBLASLt's heuristic
 * algorithms in place of cublasGemmEx. */
shapecut_status sc_cublas_time(const sc_cublas *blas, sc_fixture *fixture, bool lt, sc_result *result);

#endif
