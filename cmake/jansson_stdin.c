/* Debian's libjansson.a would fit into a shared library but for one reference to stdin, in json_loadf. We never
 * call that, so the linker's --wrap sends the reference here, and the library needs no libjansson.so. */
void *__wrap_stdin; /* NOLINT(bugprone-reserved-identifier,misc-use-internal-linkage) */
