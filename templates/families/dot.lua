local chaining = require("pieces.linear.chaining")
local generals = require("pieces.linear.generals")
local partials = require("pieces.linear.partials")
local reader = require("pieces.linear.reader")
local register_pipeline = require("pieces.linear.register_pipeline")
local util = require("core.util")

local MOST_BATCH = 8

local dot = {
    contract = 1,
    op = "linear",
    fuses = true,
    summary = "CUDA cores; a block owns a few rows, and its threads split k",
    tags = { "deterministic", "portable" },
    parameters = {
        rows = { 1, 16 },
        warps = { 1, 32 },
        depth = { 1, 16 }, -- rounds of weights in flight
        aligned = { 0, 1 }, -- with 0 it loads one element at a time, and takes any address, stride and k
        early = { 0, 1 }, -- see pieces/linear/chaining.lua
        batch_blocks = { 1, 8, absent = 1 }, -- blocks that share the rows of x
        wide_fetch = { 0, 1, absent = 1 }, -- with 1 each load has L2 fetch 256 bytes
    },
}

---@param job table
---@return boolean? served
---@return string? reason
function dot.serves(job)
    return job.batch <= MOST_BATCH or nil, ("it keeps the sums of at most %d rows of x in registers"):format(MOST_BATCH)
end

---@param job table
---@return integer
function dot.priority(job)
    return job.batch == 1 and not job.format.codes and 30 or 0
end

---@param job table
---@return table<string, integer[]>[]
function dot.space(job)
    local spaces = { {
        rows = { 1, 2, 4, 8 }, warps = { 1, 2, 4, 8 }, depth = { 2, 4, 8 }, early = chaining.choices(job),
        aligned = { reader.allows_wide_loads(job) and 1 or 0 }, wide_fetch = reader.fetch_choices(job),
    } }
    -- A brief launch does best with just enough threads to hold a row in one round or two.
    for depth = 1, job.brief and 2 or 0 do
        local warps = util.ceil_div(job.row_bytes, 16 * job.target.warp_width * depth)
        table.insert(spaces, merge(spaces[1], {
            rows = { 2, 4 }, warps = { warps }, depth = { depth }, batch_blocks = chaining.batch_splits(job),
        }))
    end
    return spaces
end

---@param job table
---@return table<string, integer>
function dot.default(job)
    return {
        rows = (job.n >= 4 * job.target.sm_count or job.gates) and 2 or 1, warps = job.row_bytes >= 4096 and 4 or 2, depth = 4,
        early = job.chained and 1 or 0, wide_fetch = reader.fetch_choices(job)[1],
        aligned = reader.allows_wide_loads(job) and 1 or 0,
    }
end

-- What a thread holds, and allowances for the rest that were fitted to ptxas's reports for sm_90.
local function count_registers(job, config, read)
    local weights = config.rows * config.depth * read.registers
    local sums_and_addresses = config.rows * (job.batch + 2)
    -- The compiler starts up to eight loads of x ahead of their use.
    local inputs = math.min(config.depth * job.batch, 8) * math.min(read.input_registers, 4)
    -- Unpacking, or a loop whose bounds and strides are not constants, needs many more temporaries.
    local is_simple = job.k and not job.format.codes and config.aligned == 1
    local temporaries = is_simple and 14 or 48
    local scales = job.format.scaled and 24 or 0
    local epilogue = job.fused and 8 or 0
    local norm = job.norms and job.k and 4 * math.min(config.depth, 4) + job.batch or 0 -- its weights, and the sums of squares
    return weights + sums_and_addresses + inputs + temporaries + scales + epilogue + norm
end

---@param job table
---@param config table
---@return table
function dot.derive(job, config)
    local threads = config.warps * job.target.warp_width
    local read = reader.describe(job, { unaligned = config.aligned == 0, held = not job.format.blocked, exact = config.wide_fetch == 0 })
    local steps = read.chunk // 16 * config.rows * util.ceil_div(job.batch, 2)
    return {
        threads = threads, reader = read, registers = count_registers(job, config, read),
        rounds = register_pipeline.rounds(job, threads // 4 * read.chunk, config.depth, steps),
        partials = partials(job, {
            rows = config.rows, columns = job.batch, shares = config.warps, threads = threads,
            blocks = chaining.blocks(job, config.rows, 0), adjacent = not job.format.codes,
        }),
    }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function dot.check(job, config)
    if config.registers > math.min(168, 65536 // config.threads) then
        return nil, "its weights and sums would not fit in registers"
    elseif config.aligned == 1 and not reader.allows_wide_loads(job) then
        return reader.allows_wide_loads(job)
    end
    return chaining.check(job, config.rows, 0)
end

---@param job table
---@param config table
---@return boolean
function dot.promising(job, config)
    local has_tensor_core_rival = job.element_bytes == 2 and config.aligned == 1
    if has_tensor_core_rival and job.format.codes then
        return false -- tensor cores take codes without converting each to f32
    elseif has_tensor_core_rival and job.batch > (job.brief and 4 or 2) then
        return false -- the arithmetic would take longer than the loads
    elseif config.warps > 1 and config.threads // 4 * config.reader.chunk >= 2 * job.k then
        return false -- half of the threads would have no work
    elseif config.warps <= 2 and config.rounds.count > 16 then
        return false -- so few threads would take too long over a row
    elseif config.rows > 1 and job.n < config.rows * job.target.sm_count // 2 then
        return false -- half of the SMs would have no block
    end
    return register_pipeline.is_needed(config, 2)
end

---@param job table
---@param config table
---@return table
function dot.launch(job, config)
    local guards = job.repacked and { { "w", multiple = 16 } } or {}
    return {
        threads = config.threads, shared_bytes = config.partials.bytes, grid = chaining.grid(job, config.rows, 0),
        registers = config.registers, guards = config.aligned == 1 and reader.guards(job, config.reader.lane_width) or guards,
    }
end

---@param target table
---@return table[]
function dot.generals(target)
    local list = {}
    local function add(pattern, priority, when, parameters)
        parameters = merge({ early = 0, wide_fetch = 0, aligned = 1, warps = 128 // target.warp_width }, parameters)
        table.insert(list, {
            pattern = pattern, priority = priority, when = when, parameters = parameters,
            tags = #when == 0 and { "batch-invariant" } or {},
        })
    end
    for _, kind in ipairs(generals({ "bf16", "f16", "f32" })) do
        if not kind.format.codes then
            add(kind.bare, 30, { { "batch", most = 1 } }, { batch = 1, rows = 2, depth = 4 })
            add(kind.pattern, 30, { { "batch", most = 1 } }, { batch = 1, rows = 4, depth = 2 })
        end
        if kind.format.name == "f32" then
            add(kind.pattern, 1, {}, { batch = 8, rows = 4, depth = 2 })
        end
        add(kind.pattern, 0, {}, { batch = kind.format.blocked and 1 or 4, rows = 2, depth = 1, aligned = 0 })
        list[#list].off_path = true
    end
    return list
end

return dot
