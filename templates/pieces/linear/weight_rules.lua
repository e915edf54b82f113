-- What `linear` and the ops of experts require of the keys weights, scales and layout, for a matrix of n x k.
local schema = require("core.schema")

local RESCALED = require("pieces.linear.rescaled")

return {
    {
        holds = "weights == dtype || !" .. schema.is_float("weights"),
        message = "weights={weights} differs from dtype={dtype}; convert one to the other",
    },
    { holds = "!weights.scaled || scales != 'none'", message = "{weights} keeps its scales apart: add scales=tensor, row or block" },
    {
        holds = ("weights.scaled || scales == 'none' || weights == '%s'"):format(RESCALED),
        message = "{weights} takes no separate scales",
    },
    { holds = "weights.scaled || scales != 'block'", message = "{weights} takes scales=tensor or row, and not block" },
    { holds = "!repacked || weights.tile_rows", message = "{weights} has no repacked layout; use it as it is" },
    {
        holds = "!repacked || k % weights.block_elements || n % weights.tile_rows == 0 && k % weights.tile_length == 0",
        message = "repacked {weights} needs n to be a multiple of {weights.tile_rows} and k of {weights.tile_length}, "
            .. "but the matrix is {n} x {k}; use the native layout",
    },
}
