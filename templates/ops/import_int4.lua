-- A checkpoint packs eight codes, or eight zero points, into each 32-bit word, from the low bits up.
--
--   packing              codes        scales         zeros              notes
--   gptq, gptq_v2        [k / 8][n]   [groups][n]    [groups][n / 8]    gptq stores each word of zeros less 0x11111111
--   awq                  [k][n / 8]   [groups][n]    [groups][n / 8]    a word has the rows 0, 2, 4, 6, 1, 3, 5, 7
--   compressed_tensors   [n][k / 8]   [n][groups]    [n / 8][groups]
--
-- A group that is longer than the format's block gives its scale to each of its blocks.
local catalogue = require("core.catalogue")
local int4 = require("pieces.quant.int4")
local util = require("core.util")

local BY_ROWS = "packing == 'compressed_tensors'"

local function has_scales_in(type)
    return ("(weights == '%s')"):format(table.concat(int4.names(type), "' || weights == '"))
end

local function read(name, type, shape, optional)
    return { name = name, access = "read", type = type, shape = shape, layout = "dense", as_bytes = true, optional = optional }
end

local import = {
    summary = "moves the codes, scales and zero points of a GPTQ, AWQ or compressed-tensors checkpoint into an int4 format",
    kernels_agree = true, recorded = false, draws = 2,
    keys = {
        { name = "n", kind = "dimension" },
        { name = "k", kind = "dimension" },
        { name = "group", kind = "dimension" },
        { name = "packing", one_of = { "gptq", "gptq_v2", "awq", "compressed_tensors" } },
        { name = "dtype", kind = "format" },
        { name = "weights", kind = "format" },
    },
    operands = {
        read("codes", "i32", { "by_rows ? n : packing == 'awq' ? k : k / 8", "by_rows ? k / 8 : packing == 'awq' ? n / 8 : n" }),
        read("scales", "dtype", { "by_rows ? n : groups", "by_rows ? groups : n" }),
        read("zeros", "i32", { "by_rows ? (n + 7) / 8 : groups", "by_rows ? groups : n / 8" }, true),
        read("g_idx", "i32", { "k" }, true),
        { name = "to", access = "write", type = "weights", shape = { "n", "k" }, layout = "dense", as_bytes = true, tolerance = 0 },
        -- The first is set by a g_idx that is out of order, and the second by a zero point that the format cannot hold.
        { name = "flaws", access = "update", type = "i32", shape = { "2" }, layout = "dense", optional = true, tolerance = 0 },
    },
    derived = {
        { name = "by_rows", is = BY_ROWS },
        { name = "packed_as", is = "packing == 'gptq' ? 0 : packing == 'gptq_v2' ? 1 : packing == 'awq' ? 2 : 3" },
        { name = "groups", is = "(k + group - 1) / group" },
        { name = "block_length", is = "weights.block_elements" },
        { name = "header_bytes", is = "weights.block_bytes - weights.block_elements / 2" },
        { name = "units", is = "n * (k / 32)" },
    },
    requires = {
        {
            holds = ("dtype == 'f16' ? %s : dtype == 'bf16' && %s"):format(has_scales_in("f16"), has_scales_in("bf16")),
            message = "weights={weights} is no int4 format that holds scales in {dtype}",
        },
        {
            holds = "group && (group >= k || group % block_length == 0)",
            message = "group={group} is neither a whole row nor a multiple of {block_length}, which {weights} needs",
        },
        { holds = "by_rows || n % 8 == 0", message = "n={n} is not a multiple of 8, which packing={packing} needs" },
        { holds = "by_rows || zeros.address", message = "packing={packing} needs zeros" },
        {
            holds = "flaws.address || !g_idx.address && (!zeros.address || header_bytes == 4)",
            message = "pass flaws, to learn whether {weights} can hold this g_idx and these zeros",
        },
    },
}

local function put_word(bytes, index, word)
    for i = 0, 3 do
        bytes[4 * index + i] = word >> 8 * i & 255
    end
end

local function word_at(bytes, index)
    local word = 0
    for i = 0, 3 do
        word = word | math.tointeger(bytes[4 * index + i]) << 8 * i
    end
    return word
end

---The first draw has no flaw, and the second has each that it can.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function import.fill(problem, data, random, draw)
    local flawed = draw % 2 == 1
    local symmetric = not flawed and not catalogue.format(problem.weights).minimum
    for i = 0, #data.codes - 1 do
        data.codes[i] = random(256)
    end
    for i = 0, #data.zeros - 1 do
        data.zeros[i] = not symmetric and random(256) or problem.packing == "gptq" and 0x77 or 0x88
    end
    for column = 0, problem.k - 1 do
        put_word(data.g_idx, column, column // problem.group + (flawed and column == problem.k - 3 and 1 or 0))
    end
    data.flaws[0], data.flaws[1] = 0, 0
end

local AWQ_NIBBLES = { [0] = 0, 4, 1, 5, 2, 6, 3, 7 }

-- Functions that give a code by its row and column, and a zero point and the index of a scale by their row and group.
local function readers(problem, data)
    local n, k, groups = problem.n, problem.k, util.ceil_div(problem.k, problem.group)
    local function nibble(bytes, index, place, addend)
        return word_at(bytes, index) + (addend or 0) >> 4 * place & 15
    end
    if problem.packing == "compressed_tensors" then
        return function(row, column) return nibble(data.codes, row * k // 8 + column // 8, column % 8) end,
            function(row, group) return nibble(data.zeros, row // 8 * groups + group, row % 8), row * groups + group end
    elseif problem.packing == "awq" then
        return function(row, column) return nibble(data.codes, column * n // 8 + row // 8, AWQ_NIBBLES[row % 8]) end,
            function(row, group) return nibble(data.zeros, group * n // 8 + row // 8, AWQ_NIBBLES[row % 8]), group * n + row end
    end
    local addend = problem.packing == "gptq" and 0x11111111 or 0
    return function(row, column) return nibble(data.codes, column // 8 * n + row, column % 8) end,
        function(row, group) return nibble(data.zeros, group * n // 8 + row // 8, row % 8, addend), group * n + row end
end

---@param problem table
---@param data table
function import.reference(problem, data)
    local format, code, factors = catalogue.format(problem.weights), readers(problem, data)
    local length, header = format.block_elements, format.lane_bytes.first
    for block = 0, problem.n * problem.k // length - 1 do
        local row, first, at = block * length // problem.k, block * length % problem.k, block * format.block_bytes
        local zero, scale = factors(row, first // problem.group)
        data.to[at], data.to[at + 1] = data.scales[2 * scale], data.scales[2 * scale + 1]
        if format.minimum then
            data.to[at + 2], data.to[at + 3] = zero, 0
        elseif zero ~= 8 then
            data.flaws[1] = 1
        end
        for i = 0, length - 1 do
            local byte, first_bit = int4.place(i)
            data.to[at + header + byte] = (first_bit > 0 and data.to[at + header + byte] or 0) + (code(row, first + i) << first_bit)
        end
    end
    for column = 0, problem.k - 1 do
        data.flaws[0] = word_at(data.g_idx, column) ~= column // problem.group and 1 or data.flaws[0]
    end
end

return import
