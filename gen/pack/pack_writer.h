/* Writes the packs that runtime/pack/pack.c reads. The same calls give the same bytes. */
#ifndef SC_PACK_WRITER_H
#define SC_PACK_WRITER_H

#include "gen/lua/generator.h"

/* Starts as {0}. */
typedef struct {
    SC_LIST(const sc_op *) ops; /* that have a rule */
    SC_LIST(sc_buffer) binaries;
    sc_buffer rules;
    uint32_t rule_count;
    bool compresses; /* the binaries */
} sc_pack_writer;

/* Copies what it needs, and sets the rule's `binary` itself. Equal binaries are stored once. */
void sc_pack_writer_add(sc_pack_writer *writer, const sc_rule *rule, const sc_buffer *binary);

/* The text of a step program, which is copied and not checked. */
void sc_pack_writer_add_program(sc_pack_writer *writer, const char *program);

/* Puts the pack in an empty buffer. */
void sc_pack_writer_finish(const sc_pack_writer *writer, const sc_formats *formats, sc_buffer *pack);
void sc_pack_writer_free(sc_pack_writer *writer);

#endif
