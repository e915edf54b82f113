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
            holds = "n % weights.tile_rows == 0 && k % weights.tile_length == 0",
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

---@param problem table
---@param data table
function repack.reference(problem, data)
    local order = layout.order(catalogue.format(problem.weights))
    local tile_width, across = #order // layout.ROWS, problem.k // layout.LENGTH
    for tile = 0, problem.n // layout.ROWS * across - 1 do
        local corner = (tile // across * layout.ROWS * across + tile % across) * tile_width
        for i, offset in ipairs(order) do
            local native, repacked = corner + offset // tile_width * across * tile_width + offset % tile_width, tile * #order + i - 1
            if data.inverse == 1 then
                data.to[native] = data.from[repacked]
            else
                data.to[repacked] = data.from[native]
            end
        end
    end
end

return repack
