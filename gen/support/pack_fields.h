/* Appends the fields of a pack, as docs/pack.md has them. A kernel's hash covers its launch in this form too.
 */
#ifndef SC_PACK_FIELDS_H
#define SC_PACK_FIELDS_H

#include "gen/support/buffer.h"
#include "runtime/schema/launch.h"

void sc_put_u32(sc_buffer *out, uint32_t value);
void sc_put_u64(sc_buffer *out, uint64_t value);
void sc_put_string(sc_buffer *out, const char *text);
void sc_put_launch(sc_buffer *out, const sc_launch *launch);

#endif
