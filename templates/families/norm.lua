local catalogue = require("core.catalogue")
local util = require("core.util")

local VECTOR_BYTES = 16

local family = {
    contract = 1,
    op = "norm",
    summary = "a block holds a row in registers, so that it goes to memory once",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = {
        threads = { 64, 1024 },
        held = { 1, 4 }, -- the pieces that a thread keeps in registers; any more are read twice
        width = { 1, 8 }, -- the elements of a piece
    },
}

local function element_bytes(dtype)
    return catalogue.format(dtype).block_bytes
end

local function widest(job)
    return util.gcd(job.n, VECTOR_BYTES // element_bytes(job.dtype))
end

-- The smallest block that holds the row, or else the largest that has the registers.
local function fitting(job, held)
    local threads = util.pad(util.ceil_div(job.n // widest(job), held), 0, 64)
    return { threads = math.min(threads, held == 1 and 1024 or 512), held = held, width = widest(job) }
end

---@param job table
---@return table[]
function family.space(job)
    local spaces = {}
    for held = 1, 4 do
        spaces[held] = { threads = { fitting(job, held).threads }, held = { held }, width = { widest(job) } }
    end
    return spaces
end

---@param job table
---@return table
function family.default(job)
    return fitting(job, math.min(4, util.ceil_div(job.n // widest(job), 512)))
end

---@param job table
---@param config table
---@return table
function family.derive(job, config)
    return { element_bytes = element_bytes(job.dtype), warps = config.threads // job.target.warp_width }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function family.check(job, config)
    if config.threads % job.target.warp_width ~= 0 then
        return nil, "a block must be a whole number of warps"
    end
    if VECTOR_BYTES % (config.width * config.element_bytes) ~= 0 or job.n and job.n % config.width ~= 0 then
        return nil, "one load of that width does not fit the rows"
    end
    return true
end

---@param job table
---@param config table
---@return table
function family.launch(job, config)
    local guards = {}
    if config.width > 1 then
        for i, name in ipairs({ "x", "x_stride", "gain", "residual", "residual_stride", "y", "y_stride" }) do
            guards[i] = { name, multiple = config.width * config.element_bytes }
        end
        guards[#guards + 1] = not job.n and { "n", multiple = config.width } or nil
    end
    return {
        threads = config.threads, grid = { { "batch" } }, guards = guards, shared_bytes = 4 * config.warps,
        registers = 40 + 16 * config.held,
    }
end

---@return table[]
function family.generals()
    local list = {}
    for _, dtype in ipairs({ "bf16", "f16", "f32" }) do
        for _, width in ipairs({ VECTOR_BYTES // element_bytes(dtype), 1 }) do
            table.insert(list, {
                pattern = ("norm n=* batch=* dtype=%s launch=* norm=* residual=* factor=*"):format(dtype), priority = width,
                parameters = { threads = 512, held = width == 1 and 1 or 2, width = width },
            })
        end
    end
    return list
end

return family
