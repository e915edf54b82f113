#include "shapecut.h"

const char *shapecut_version(void) {
    return SC_VERSION;
}

int shapecut_api_version(void) {
    return SHAPECUT_API_VERSION;
}
