local generals = require("pieces.linear.generals")
local overlap = require("pieces.linear.chaining")
local partials = require("pieces.linear.partials")
local reader = require("pieces.linear.reader")
local ring = require("pieces.linear.register_pipeline")
local util = require("core.util")

local MOST_BATCH = 8

local dot = {
    contract = 1,
    op = "linear",
    fuses = true,
    summary = "CUDA cores; a block owns a few rows, and its threads split k",
    tags = { "deterministic", "portable" },
    -- With aligned=0 it loads one element at a time, and takes any address, stride and k.
    -- With wide_fetch=1 each load has L2 fetch 256 bytes.
    parameters = {
        rows = { 1, 16 }, warps = { 1, 32 }, depth = { 1, 16 }, aligned = { 0, 1 }, early = { 0, 1 }, batch_blocks = { 1, 8, absent = 1 },
        wide_fetch = { 0, 1, absent = 1 },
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
        rows = { 1, 2, 4, 8 }, warps = { 1, 2, 4, 8 }, depth = { 2, 4, 8 }, early = overlap.choices(job),
        aligned = { reader.allows_wide_loads(job) and 1 or 0 }, wide_fetch = reader.fetch_choices(job),
    } }
    -- A brief launch does best with just enough threads to hold a row in one round or two.
    for depth = 1, job.brief and 2 or 0 do
        local warps = util.ceil_div(job.row_bytes, 16 * job.target.warp_width * depth)
        table.insert(spaces, merge(spaces[1], {
            rows = { 2, 4 }, warps = { warps }, depth = { depth }, batch_blocks = overlap.batch_splits(job),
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

---@param job table
---@param shape table
---@return table
function dot.derive(job, shape)
    local threads = shape.warps * job.target.warp_width
    local read = reader.describe(job, { unaligned = shape.aligned == 0, held = not job.format.blocked, exact = shape.wide_fetch == 0 })
    local work = read.chunk // 16 * shape.rows * util.ceil_div(job.batch, 2)
    return {
        threads = threads, reader = read, registers = shape.rows * (shape.depth * read.registers + job.batch + 2)
            + math.min(shape.depth * job.batch, 8) * math.min(read.input_registers, 4)
            + (job.k and not job.format.codes and shape.aligned == 1 and 14 or 48) + (job.format.scaled and 24 or 0)
            + (job.fused and 8 or 0) + (job.norms and job.k and 4 * math.min(shape.depth, 4) + job.batch or 0),
        rounds = ring.rounds(job, threads // 4 * read.chunk, shape.depth, work),
        partials = partials(job, {
            rows = shape.rows, columns = job.batch, shares = shape.warps, threads = threads,
            blocks = overlap.blocks(job, shape.rows, 0), adjacent = not job.format.codes,
        }),
    }
end

---@param job table
---@param shape table
---@return boolean? valid
---@return string? reason
function dot.check(job, shape)
    if shape.registers > math.min(168, 65536 // shape.threads) then
        return nil, "its weights and sums would not fit in registers"
    elseif shape.aligned == 1 and not reader.allows_wide_loads(job) then
        return reader.allows_wide_loads(job)
    end
    return overlap.check(job, shape.rows, 0)
end

---@param job table
---@param shape table
---@return boolean
function dot.promising(job, shape)
    local outclassed = job.element_bytes == 2 and (job.batch > (job.brief and 4 or 2) or job.format.codes) and shape.aligned == 1
    local idle_threads = shape.warps > 1 and shape.threads // 4 * shape.reader.chunk >= 2 * job.k
    return not outclassed and not idle_threads and (shape.warps > 2 or shape.rounds.count <= 16)
        and (shape.rows == 1 or job.n >= shape.rows * job.target.sm_count // 2) and ring.is_needed(shape, 2)
end

---@param job table
---@param shape table
---@return table
function dot.launch(job, shape)
    local guards = job.repacked and { { "w", multiple = 16 } } or {}
    return {
        threads = shape.threads, shared_bytes = shape.partials.bytes, grid = overlap.grid(job, shape.rows, 0),
        registers = shape.registers, guards = shape.aligned == 1 and reader.guards(job, shape.reader.run) or guards,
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
    end
    return list
end

return dot
