-- pieces/quant/repack.lua describes the layout.
local catalogue = require("core.catalogue")
local layout = require("pieces.quant.repack")
local util = require("core.util")

local repack = {
    summary = "moves an n by k matrix from the native layout to the repacked one, or with inverse=1 back",
    kernels_agree = true, recorded = false, independent = { key = "n", unit = layout.ROWS }, draws = 2,
    keys = {
        { name = "n", kind = "dimension" },
        { name = "k", kind = "dimension" },
        { name = "weights", kind = "format" },
        { name = "tails", kind = "flag" }, -- k need not be whole tiles. Only the ops of experts read such a matrix.
    },
    scalars = { { name = "inverse", type = "integer", default = 0, least = 0, most = 1 } },
    operands = {
        { name = "from", access = "read", type = "weights", shape = { "n", "k" }, layout = "dense", as_bytes = true },
        { name = "to", access = "write", type = "weights", shape = { "n", "k" }, layout = "dense", as_bytes = true, tolerance = 0 },
    },
    -- To a kernel, x is the native matrix and y the repacked one, whichever way the bytes go.
    derived = {
        { name = "elements", is = "n * k" },
        { name = "x_stride", is = "k / weights.block_elements * weights.block_bytes" },
        { name = "x", is = "inverse ? to.address : from.address", c_type = "u8 *" },
        { name = "y", is = "inverse ? from.address : to.address", c_type = "u8 *" },
    },
    requires = {
        { holds = "weights.tile_rows", message = "{weights} has no repacked layout; use it as it is" },
        {
            holds = "n % weights.tile_rows == 0 && (tails || k % weights.tile_length == 0)",
            message = "repacked {weights} needs n to be a multiple of {weights.tile_rows} and k of {weights.tile_length}, "
                .. "but the matrix is {n} x {k}; use the native layout",
        },
    },
}

---@param problem table
---@param target table
---@return table
function repack.job(problem, target)
    return util.strict({
        problem = problem, target = target, format = catalogue.format(problem.weights), label = problem.weights,
        prepare = false,
    })
end

---The second draw goes the other way.
---@param data table
---@param draw integer
function repack.fill(_, data, _, draw)
    data.inverse = draw % 2
end

-- For each byte of 16 repacked rows, its offset among the same rows in the native layout.
local function strip_order(format, k)
    local tile, order = layout.order(format), {}
    local width, row_bytes = #tile // layout.ROWS, k // format.block_elements * format.block_bytes
    for corner = 0, row_bytes - width, width do
        for _, offset in ipairs(tile) do
            order[#order + 1] = corner + offset // width * row_bytes + offset % width
        end
    end
    for row = 1, layout.ROWS do
        for offset = row * row_bytes - row_bytes % width, row * row_bytes - 1 do
            order[#order + 1] = offset
        end
    end
    return order
end

---@param problem table
---@param data table
function repack.reference(problem, data)
    local order = strip_order(catalogue.format(problem.weights), problem.k)
    for strip = 0, problem.n // layout.ROWS - 1 do
        for i, offset in ipairs(order) do
            local native, repacked = strip * #order + offset, strip * #order + i - 1
            if data.inverse == 1 then
                data.to[native] = data.from[repacked]
            else
                data.to[repacked] = data.from[native]
            end
        end
    end
end

return repack
