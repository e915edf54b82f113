/* The user's tunings, laid over the shipped ones. */
#ifndef SC_OVERLAY_H
#define SC_OVERLAY_H

#include "autotune/db/database.h"
#include "gen/pack/build.h"

typedef struct {
    sc_tuning_context context;
    int64_t length; /* of a step's context; 0 for anything but a step */
} sc_preference;

/* Starts as {0}. Either database may be NULL. */
typedef struct {
    sc_database *own, *shipped;
    SC_LIST(sc_preference) preferred; /* whose winners the source gives first, in this order */
    sc_rows winners; /* of both databases; read when sc_overlay_source gets its first question */
    bool loaded;
} sc_overlay;

typedef enum {
    SC_NAMED_ONLY,      /* no path means no database, so that a build depends only on what it is given */
    SC_READ_DEFAULT,    /* no path means the user's default database, if it exists */
    SC_WRITE_OR_DEFAULT /* likewise, but the database is made if need be, and cannot be exported text */
} sc_overlay_access;

/* `path` may be NULL. Call sc_overlay_close whatever this returns. */
shapecut_status sc_overlay_open(const char *path, sc_overlay_access access, bool shipped,
                                sc_overlay *overlay);
void sc_overlay_close(sc_overlay *overlay);

/* Fills an empty list with the winners, in the order of their keys. The user's hide the shipped ones. */
shapecut_status sc_overlay_winners(const sc_overlay *overlay, sc_filter filter, sc_rows *winners);

/* Has the source offer the winners of this context before those of the problems alone, but after those of the
 * contexts that were preferred earlier. The contexts of sequences go first, and the kin of steps follow them.
 */
void sc_overlay_prefer(sc_overlay *overlay, sc_tuning_context context, int64_t length);

/* Valid for as long as `overlay` is open. It reads all the winners at the first question, so that a build
 * sees one state of the database and locks it once. */
sc_tuning_source sc_overlay_source(sc_overlay *overlay);

#endif
