/* Reads and writes the public structs that carry their size, whichever version of the header the caller saw.
 */
#ifndef SC_SIZED_H
#define SC_SIZED_H

#include "runtime/base/error.h"

/* The size of a struct as first released, named by what was then its last field. */
#define SC_SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(uint64_t))

#define SC_FIRST_TENSOR_BYTES SC_SIZE_THROUGH(shapecut_tensor, strides[SHAPECUT_MAX_DIMS - 1])

shapecut_status sc_check_sized(const char *name, const void *given, size_t least);

/* Fields that the caller lacks read as zero. Fields that this library lacks must be zero. */
shapecut_status sc_read_sized(const char *name, const void *given, size_t least, void *copy, size_t size);

/* A launch reads several, so one from this very header is simply assigned. */
#define SC_READ_SIZED(type, first_released_through, given, copy) \
    ((given) && (given)->size == sizeof(type)                    \
         ? (*(copy) = *(given), (shapecut_status)SHAPECUT_OK)    \
         : sc_read_sized(#type, given, SC_SIZE_THROUGH(type, first_released_through), copy, sizeof(type)))

/* For a struct that has been checked. It keeps its size, and the fields that this library lacks become zero.
 */
void sc_write_sized(const void *own, size_t size, void *given);

#endif
