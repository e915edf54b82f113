/* The tool's draws have rows that share a sequence, idle ones, and ones that do not follow their state. */
#include "tests/support/kernels.h"

#define SMALL "gated_delta heads=4 key_heads=2 key_size=24 value_size=16 dtype=bf16"
#define WHOLE "gated_delta heads=2 key_heads=1 key_size=128 value_size=128 batch=3 dtype=f16 launch=chained"

DEVICE_TEST(gated_delta, its_kernels_are_right) {
    TOOL_OK("check", SMALL, "--set", "batch=1,70", "--general", "--device", device->name);
    TOOL_OK("check", SMALL, "--set", "batch=1,9", "--set", "gguf=1", "--general", "--device", device->name);
    TOOL_OK("check", WHOLE, "--all", "--device", device->name);
}

Test(gated_delta, it_is_right_with_waves_of_64) {
    TOOL_OK("check", SMALL, "--set", "batch=70", "--device", "cpu64");
}
