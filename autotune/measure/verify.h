/* Runs a kernel on a fixture and judges every byte that it wrote. */
#ifndef SC_VERIFY_H
#define SC_VERIFY_H

#include "autotune/db/row.h"
#include "autotune/measure/fixture.h"

typedef struct {
    bool outliers; /* also the fixture's hard case: activations in the thousands, or rows that lie apart */
    bool lenient;  /* for a peer, which need only show that it computes the same thing */
} sc_rigour;

/* Sets the error, and for a wrong output the verdict and its reason. Fails only if the device does. */
shapecut_status sc_verify(sc_fixture *fixture, sc_launcher launcher, sc_rigour rigour, sc_result *result);

/* After sc_verify and any further launches: the output must still have the same bits. */
shapecut_status sc_verify_unchanged(sc_fixture *fixture, sc_result *result);

#endif
