-- Checkpoints keep E2M1 codes and their scales in two tensors, where GGUF's mxfp4 and nvfp4 have both in each block.
local GROUPS = { mxfp4 = 32, nvfp4 = 16 }
local BLOCK_GROUPS = { mxfp4 = 1, nvfp4 = 4 }
local LARGEST_SCALES = { mxfp4 = 254, nvfp4 = 126 } -- a greater byte is a NaN, or negative

local function by_format(values)
    return ("weights == 'mxfp4' ? %d : %d"):format(values.mxfp4, values.nvfp4)
end

local import = {
    summary = "joins a checkpoint's 4-bit floats and their scales into mxfp4 or nvfp4",
    kernels_agree = true, recorded = false, draws = 2,
    keys = {
        { name = "n", kind = "dimension" },
        { name = "k", kind = "dimension" },
        { name = "dtype", kind = "format" },
        { name = "weights", kind = "format" },
        { name = "interleaved", kind = "dimension", default = 0 },
    },
    operands = {
        { name = "codes", access = "read", type = "u8", shape = { "n", "k / 2" }, layout = "dense", as_bytes = true },
        { name = "scales", access = "read", type = "dtype", shape = { "n", "k / group" }, layout = "dense", as_bytes = true },
        { name = "to", access = "write", type = "weights", shape = { "n", "k" }, layout = "dense", as_bytes = true, tolerance = 0 },
        { name = "flaws", access = "update", type = "i32", shape = { "1" }, layout = "dense", optional = true, tolerance = 0 },
    },
    derived = {
        { name = "group", is = by_format(GROUPS) },
        { name = "block_groups", is = by_format(BLOCK_GROUPS) },
        { name = "largest_scale", is = by_format(LARGEST_SCALES) },
        { name = "units", is = "n * (k / group)" },
    },
    requires = {
        { holds = "weights == 'mxfp4' || weights == 'nvfp4'", message = "weights={weights} is neither mxfp4 nor nvfp4" },
        {
            holds = "dtype == 'u8' || dtype == 'fp8' && weights == 'nvfp4'",
            message = "the scales are {dtype}, but must be u8, or for nvfp4 fp8",
        },
        {
            holds = "!interleaved || interleaved % 2 == 0 && n % interleaved == 0",
            message = "interleaved={interleaved} is not an even number that divides n={n}",
        },
    },
}

---The first draw has no flaw.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function import.fill(problem, data, random, draw)
    for i = 0, #data.scales - 1 do
        data.scales[i] = random(LARGEST_SCALES[problem.weights] + 1)
    end
    if draw % 2 == 1 then
        data.scales[random(#data.scales)] = LARGEST_SCALES[problem.weights] + 1
    end
    data.flaws[0] = 0
end

---@param problem table
---@param data table
function import.reference(problem, data)
    local half, groups = GROUPS[problem.weights] // 2, BLOCK_GROUPS[problem.weights]
    local function code(index)
        return math.tointeger(data.codes[index // 2]) >> index % 2 * 4 & 15
    end
    local row_units, run = problem.k // (2 * half), problem.interleaved
    for unit = 0, #data.scales - 1 do
        local row = unit // row_units
        local moved = run > 0 and row // run * run + row % 2 * (run // 2) + row % run // 2 or row
        local target = unit + (moved - row) * row_units
        local block, place = target // groups * groups * (half + 1), target % groups
        data.to[block + place] = data.scales[unit]
        for j = 0, half - 1 do
            data.to[block + groups + place * half + j] = code(2 * half * unit + j) | code(2 * half * unit + half + j) << 4
        end
        data.flaws[0] = data.scales[unit] > LARGEST_SCALES[problem.weights] and 1 or data.flaws[0]
    end
end

return import
