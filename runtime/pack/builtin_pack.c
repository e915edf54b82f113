/* Embeds the file that SC_BUILTIN_PACK names, or nothing. */
#include "runtime/pack/pack.h"

#ifdef SC_BUILTIN_PACK
#define CONTENTS ".incbin \"" SC_BUILTIN_PACK "\"\n"
#else
#define CONTENTS ""
#endif

__asm__(".pushsection .rodata\n"
        ".globl sc_builtin_pack, sc_builtin_pack_bytes\n"
        ".hidden sc_builtin_pack, sc_builtin_pack_bytes\n"
        ".balign 16\n"
        "sc_builtin_pack:\n" CONTENTS "1:\n"
        ".balign 8\n"
        "sc_builtin_pack_bytes:\n"
        ".quad 1b - sc_builtin_pack\n"
        ".popsection\n");
