-- The table may be the very matrix that a tied head multiplies by, so it takes every format, scaling and layout that
-- `linear` does. An id outside the table reads nothing: its row is zeros, and `bad_id` is set to 1.
local catalogue = require("core.catalogue")
local schema = require("core.schema")
local util = require("core.util")

local SCALE_BLOCK = 128

local embedding = {
    summary = "y = the rows of a table that ids name, unpacked and multiplied by `factor`",
    kernels_agree = true, independent = { key = "batch" }, draws = 4,
    keys = {
        { name = "n", kind = "dimension" },
        schema.BATCH,
        { name = "dtype", kind = "format" },
        { name = "weights", kind = "format", follows = "dtype" },
        schema.LAUNCH,
        { name = "scales", one_of = { "none", "tensor", "row", "block" }, default = "none" },
        { name = "layout", one_of = { "native", "repacked" }, default = "native" },
    },
    sizes = { { name = "rows", example = 1040 } },
    scalars = { { name = "factor", type = "f32", default = 1 } },
    operands = {
        { name = "ids", access = "read", type = "i32", shape = { "batch" } },
        {
            name = "table", access = "read", type = "weights", shape = { "rows", "n" },
            repacked = function(problem) return problem.layout == "repacked" end,
        },
        {
            name = "scales", access = "read", type = "f32", layout = "dense", when = "scales != 'none'",
            shape = { "scales == 'tensor' ? 1 : scales == 'row' ? rows : (rows + 127) / 128 * ((n + 127) / 128)" },
        },
        { name = "y", access = "write", type = "dtype", shape = { "batch", "n" }, tolerance = 0 },
        { name = "bad_id", access = "update", type = "i32", shape = { "1" }, layout = "dense", optional = true, tolerance = 0 },
    },
    derived = {
        { name = "type", is = "weights" },
        { name = "scaling", is = "scales == 'none' ? 0 : scales == 'tensor' ? 1 : scales == 'row' ? 2 : 3", c_type = "int" },
        { name = "repacked", is = "layout == 'repacked'", c_type = "int" },
    },
    requires = {
        schema.require_float("dtype"),
        { holds = "weights != 'i32' && weights != 'u8'", message = "weights={weights} is no weight format" },
        { holds = "!weights.scaled || scales != 'none'", message = "{weights} keeps its scales apart: add scales=tensor, row or block" },
        { holds = "weights.scaled || scales == 'none'", message = "{weights} takes no separate scales" },
        { holds = "!repacked || weights.tile_rows", message = "{weights} has no repacked layout; use it as it is" },
        {
            holds = "!repacked || rows % weights.tile_rows == 0 && n % weights.tile_length == 0",
            message = "a repacked table has a multiple of {weights.tile_rows} rows of a multiple of {weights.tile_length}, "
                .. "but this is {rows} x {n}",
        },
        {
            holds = "!repacked || table.stride == n / weights.block_elements * weights.block_bytes",
            message = "a repacked table must be dense",
        },
    },
}

---The kernels of one dtype that read every format have one name, so that they are one binary.
---@param problem table
---@param target table
---@return table
function embedding.job(problem, target)
    local label = (problem.general and "to_" or problem.weights .. "_to_") .. problem.dtype
    return util.strict(merge(problem, { problem = problem, target = target, label = label, prepare = false }))
end

---Only the rows that are looked up are read.
---@param problem table
---@return number
function embedding.bytes(problem)
    local format = catalogue.format(problem.weights)
    local row = problem.n // format.block_elements * format.block_bytes + problem.n * catalogue.format(problem.dtype).block_bytes
    return problem.batch * (4.0 + row)
end

---The last draw is the one that is timed, so the ids that are out of range come before it.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function embedding.fill(problem, data, random, draw)
    for row = 0, problem.batch - 1 do
        data.ids[row] = random(data.rows)
    end
    if problem.batch > 0 and draw < 3 then
        data.ids[problem.batch - 1] = ({ -1, data.rows, data.rows - 1 })[draw + 1]
    end
    data.bad_id[0], data.factor = 0, draw % 2 == 0 and 1.375 or 1
end

local function scale_at(problem, data, row, column)
    local block = row // SCALE_BLOCK * util.ceil_div(problem.n, SCALE_BLOCK) + column // SCALE_BLOCK
    return problem.scales == "none" and 1 or data.scales[({ tensor = 0, row = row, block = block })[problem.scales]]
end

---@param problem table
---@param data table
function embedding.reference(problem, data)
    for row = 0, problem.batch - 1 do
        local id = data.ids[row]
        local known = id >= 0 and id < data.rows
        data.bad_id[0] = known and data.bad_id[0] or 1
        for i = 0, problem.n - 1 do
            local value = known and util.to_f32(util.to_f32(data.table[id * problem.n + i]) * scale_at(problem, data, id, i)) or 0
            data.y[row * problem.n + i] = util.to_f32(value * data.factor)
        end
    end
end

return embedding
