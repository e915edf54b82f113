-- What `linear` and the ops of experts require of the keys weights, scales and layout.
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
}
