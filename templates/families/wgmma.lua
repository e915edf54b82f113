local cluster_reduce = require("pieces.hopper.cluster_reduce")
local cost_model = require("pieces.hopper.cost_model")
local dequantise = require("pieces.hopper.dequantise")
local generals = require("pieces.linear.generals")
local reader = require("pieces.linear.reader")
local tma_pipeline = require("pieces.hopper.tma_pipeline")
local util = require("core.util")

local CUTS_TRIED = 12
local MOST_K = 1 << 24 -- so that offsets within a row fit in an int

local wgmma = {
    contract = 1,
    op = "linear",
    fuses = true,
    needs = { least_arch = "sm_90", most_arch = "sm_90", features = { "bulk_copy" }, dtypes = { "bf16", "f16" }, k_multiple = 64 },
    tags = { "deterministic" },
    summary = "TMA and Hopper's warpgroup MMA; a cluster splits k, or shares x",
    parameters = {
        rows = { 8, 256 },
        k_groups = { 1, 4 }, -- sets of warpgroups that take the stages in turn
        k_blocks = { 1, 8 }, -- blocks of a cluster that split k
        row_blocks = { 1, 4 }, -- blocks of a cluster that have other rows, and get x by one multicast
        batch_blocks = { 1, 8 }, -- blocks that share the rows of x
        slices = { 1, 4 }, -- of 64 of k, in a stage
        resident = { 1, 4 }, -- blocks that an SM must have room for, which sets the stages and the registers of a thread
        early = { 0, 1 }, -- see pieces/linear/chaining.lua
        prefetch = { 0, 16 }, -- stages beyond the pipeline's that L2 is asked for before the wait
    },
}

---@param job table
---@return boolean? served
---@return string? reason
function wgmma.serves(job)
    local step = tma_pipeline.row_step(job)
    if job.target.arch ~= "sm_90" then
        return nil, "PTX for later GPUs cannot hold wgmma"
    elseif job.norms then
        return nil, "it fuses no norm"
    elseif job.k and job.k > MOST_K then
        return nil, ("k is greater than %d"):format(MOST_K)
    elseif step > 1 and (job.k % 256 ~= 0 or job.problem.n % step ~= 0 or step > 8) then
        return nil, ("rows of %d bytes need k to be a multiple of 256, and n of %d"):format(job.row_bytes, step)
    elseif job.gates and job.problem.n % 8 ~= 0 then
        return nil, "with a gate, n must be a multiple of 8"
    elseif job.format.codes and (256 % job.format.block_elements ~= 0 or 2 * job.format.block_bytes > 3 * job.format.block_elements) then
        return nil, "one copy cannot take 256 of its weights in whole blocks"
    elseif job.format.codes then
        return dequantise.serve(job)
    end
    return true
end

---@param job table
---@return integer
function wgmma.priority(job)
    return job.batch > (job.format.codes and 8 or 16) and 30 or 1
end

local function row_multiple(job)
    return job.gates and 32 or job.format.codes and 16 or 8
end

local function parameters_of(cut)
    return { rows = cut.rows, k_blocks = cut.k_blocks, row_blocks = cut.row_blocks, batch_blocks = cut.batch_blocks }
end

---@param job table
---@return table<string, integer[]>[]
function wgmma.space(job)
    local spaces, quantised = {}, job.format.codes
    for i, cut in ipairs(table.move(cost_model.rank(job, row_multiple(job)), 1, CUTS_TRIED, 1, {})) do
        local several = cut.waves > 1
        spaces[i] = {
            k_groups = quantised and cut.rows <= 128 and { 1, 2, cut.rows <= 64 and not several and job.batch <= 16 and 3 or nil } or { 1 },
            slices = quantised and { 4 } or cut.rows > 64 and { 1, 2 } or { 2 },
            resident = several and { 1, 2, 3, 4 } or (quantised or job.chained or cut.rows > 128) and { 1, 2 } or { 2, 3 },
            early = job.chained and several and { 0, 1 } or { 0 },
            prefetch = job.chained and not several and { 0, 3 } or { 0 },
        }
        for name, value in pairs(parameters_of(cut)) do
            spaces[i][name] = { value }
        end
    end
    return spaces
end

---@param job table
---@return table<string, integer>
function wgmma.default(job)
    local cut, quantised = cost_model.rank(job, row_multiple(job))[1], job.format.codes
    return merge(parameters_of(cut), {
        k_groups = quantised and cut.rows <= 64 and cut.waves == 1 and job.batch <= 32 and 2 or 1,
        slices = quantised and 4 or cut.rows > 96 and 1 or 2, resident = 2, early = 0, prefetch = 0,
    })
end

-- The sums, and allowances for the rest that were fitted to ptxas's reports.
local function count_registers(job, columns, read)
    local sums, working = columns // 2, 32
    if read then
        -- Unpacking needs temporaries, and a repacked chunk stays in registers meanwhile.
        working = 48 + (job.repacked and read.registers or 0)
    end
    local epilogue = job.fused and 8 or 0
    return sums + working + epilogue
end

---@param job table
---@param config table
---@return table
function wgmma.derive(job, config)
    local columns, row_warps = util.pad(job.batch, 0, 8), util.ceil_div(config.rows, 64) * 4
    local read, warps = job.format.codes and reader.describe(job, { shared = true, paired = true }), row_warps * config.k_groups
    local reduce = cluster_reduce(job, {
        rows = config.rows, row_step = tma_pipeline.row_step(job), columns = columns, warps = warps, k_groups = config.k_groups,
        k_blocks = config.k_blocks,
    })
    -- Each of an SM's four schedulers has 512 registers a lane, which its warps get in eights.
    local registers = math.min(168, 512 // util.ceil_div(config.resident * (warps + 1), 4) // 8 * 8)
    local needed = count_registers(job, columns, read)
    return {
        reader = read, dequantise = read and dequantise.describe(job), warpgroup = { columns = columns }, cluster_reduce = reduce,
        tma_pipeline = tma_pipeline.describe(job, config, read, reduce), row_warps = row_warps, threads = 32 * (warps + 1),
        registers = registers, spare_registers = registers - needed,
        unpacked = registers >= needed + 16 and 4 or 2, -- steps that are dequantised while the tensor cores work on the last ones
        stores_quads = job.problem.out == job.dtype and reduce.row_step == 1 and (not job.n or job.problem.n % 4 == 0),
    }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function wgmma.check(job, config)
    local all_stages = config.tma_pipeline.all
    if config.rows % row_multiple(job) ~= 0 then
        return nil, ("a block's rows must be a multiple of %d"):format(row_multiple(job))
    elseif job.format.codes and config.slices ~= 4 then
        return nil, "a stage of quantised weights has four slices"
    elseif config.k_blocks * config.row_blocks > 8 then
        return nil, "a cluster has at most 8 blocks"
    elseif all_stages and config.k_blocks > all_stages then
        return nil, "a block would have no part of k"
    elseif all_stages and config.k_blocks * (config.k_groups - 1) >= all_stages then
        return nil, "a warpgroup would have no part of k"
    elseif config.tma_pipeline.stages == 0 then
        return nil, "its stages would not fit in shared memory"
    elseif config.spare_registers < 0 then
        return nil, "its sums would not fit in registers"
    end
    return true
end

---@param job table
---@param config table
---@return boolean
function wgmma.promising(job, config)
    local pipeline = config.tma_pipeline
    local fits_twice = 2 * (pipeline.bytes + 1024) <= job.target.shared_bytes_per_sm
    local several_waves = util.ceil_div(job.n, config.rows) * config.k_blocks * config.batch_blocks > job.target.sm_count
    if config.prefetch > 0 and pipeline.covered then
        return false -- there is nothing left to prefetch
    elseif config.resident == 1 and fits_twice and config.threads <= 288 then
        return false -- resident=2 gives the same kernel
    elseif job.format.codes then
        return not several_waves or config.resident * (config.threads // 128) >= 3 -- unpacking needs three warps for each scheduler
    elseif job.batch <= 2 then
        return false -- dot and mma reach the limit of memory with less latency
    elseif pipeline.covered then
        return true
    end
    -- Too few stages cannot cover the latency of memory, and very many are too small to be worth their barriers.
    return pipeline.stages > (config.resident > 2 and 1 or 2) and pipeline.stages <= 16
end

---@param job table
---@param config table
---@return table
function wgmma.launch(job, config)
    local maps, guards = tma_pipeline.maps(job, config)
    util.extend(guards, reader.guards(job, 64))
    if not job.k then
        table.insert(guards, { "k", most = MOST_K })
    end
    if config.stores_quads then
        util.extend(guards, { { "y", multiple = 8 }, job.problem.batch ~= 1 and { "y_stride", multiple = 8 } or nil })
    end
    local step, axis = config.cluster_reduce.row_step, { "rows", per = config.rows * config.row_blocks }
    if step > 1 then
        axis = { "rows", most = util.ceil_div(util.ceil_div(job.n, config.rows * step) * step, config.row_blocks) }
    end
    return {
        threads = config.threads, shared_bytes = config.tma_pipeline.bytes, registers = config.registers, resident = config.resident,
        cluster = config.k_blocks * config.row_blocks, grid = { axis }, guards = guards, maps = maps,
    }
end

-- By how many outputs for each SM a layer has at most: rows, k_blocks and row_blocks.
local GENERAL_CUTS = { { 16, 64, 4, 1 }, { 32, 64, 2, 1 }, { 64, 64, 1, 2 }, { false, 128, 1, 2 } }

---@param target table
---@return table[]
function wgmma.generals(target)
    local list = {}
    local function add(kind, when, parameters)
        parameters = merge({ k_groups = 1, row_blocks = 1, batch_blocks = 1, resident = 2, early = 0, prefetch = 0 }, parameters)
        table.insert(list, { pattern = kind.bare:gsub(" out=%*", ""), priority = 15, when = when, parameters = parameters })
    end
    for _, kind in ipairs(target.arch == "sm_90" and generals({ "bf16", "f16" }) or {}) do
        for _, cut in ipairs(kind.format.codes and {} or GENERAL_CUTS) do
            local most, rows, k_blocks, row_blocks = table.unpack(cut)
            add(kind, { { "batch", least = 17 }, most and { "n", most = most * target.sm_count } or nil },
                { batch = 64, rows = rows, k_blocks = k_blocks, row_blocks = row_blocks, slices = 128 // rows })
        end
        if kind.repacked and dequantise.takes(kind.format, kind.dtype) then
            add(kind, { { "batch", least = 9 } }, { batch = 32, rows = 64, k_blocks = 2, slices = 4 })
        end
    end
    return list
end

return wgmma
