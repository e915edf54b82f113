/* The tool's settings that come from the environment. */
#ifndef SC_ENVIRONMENT_H
#define SC_ENVIRONMENT_H

#include "runtime/base/error.h"

/* A time limit. `seconds` is left as it is if the variable is unset or empty. */
shapecut_status sc_environment_seconds(const char *variable, double *seconds);

#endif
