-- formats/bf16_packed.lua says which blocks fit. One that does not becomes NaNs, so that it cannot pass for the weights.
local format = require("formats.bf16_packed")
local reference = require("pieces.quant.reference")

local LENGTH, BYTES = format.block_elements, format.block_bytes
local NANS = "\xff\xff\xff" .. ("\0"):rep(33) .. ("\xff"):rep(64)

local import = {
    summary = "packs a bf16 matrix into bf16_packed, which changes no bit of it",
    kernels_agree = true, recorded = false, draws = 2,
    keys = { { name = "n", kind = "dimension" }, { name = "k", kind = "dimension" } },
    operands = {
        { name = "from", access = "read", type = "bf16", shape = { "n", "k" }, layout = "dense", as_bytes = true },
        { name = "to", access = "write", type = "bf16_packed", shape = { "n", "k" }, layout = "dense", as_bytes = true, tolerance = 0 },
        { name = "flaws", access = "update", type = "i32", shape = { "1" }, layout = "dense", tolerance = 0 },
    },
    derived = { { name = "units", is = ("n * (k / %d)"):format(LENGTH) } },
    requires = {
        { holds = ("k %% %d == 0"):format(LENGTH), message = ("k={k} is not a multiple of %d, which bf16_packed needs"):format(LENGTH) },
    },
}

---Each block has 13 neighbouring exponents and three of any size. In the second draw, the last has every exponent.
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function import.fill(_, data, random, draw)
    for first = 0, #data.from - 1, 2 * LENGTH do
        local lowest, others = ({ 0, 243, random(244) })[math.min(3, 1 + random(8))], { 0, 255, random(256) }
        for at = first, first + 2 * LENGTH - 1, 2 do
            local exponent = others[1 + random(48)] or lowest + random(13)
            if draw % 2 == 1 and first + 2 * LENGTH == #data.from then
                exponent = at % 256
            end
            data.from[at], data.from[at + 1] = exponent % 2 << 7 | random(128), random(2) << 7 | exponent >> 1
        end
    end
    data.flaws[0] = 0
end

---@param problem table
---@param data table
function import.reference(problem, data)
    for unit = 0, problem.n * problem.k // LENGTH - 1 do
        local block = format.pack(reference.tabulate(LENGTH, function(i)
            local at = 2 * (unit * LENGTH + i)
            return math.tointeger(data.from[at] + 256 * data.from[at + 1])
        end))
        for i = 1, BYTES do
            data.to[unit * BYTES + i - 1] = (block or NANS):byte(i)
        end
        data.flaws[0] = block and data.flaws[0] or 1
    end
end

return import
