-- What the families wgmma and tma share, which is all but the instruction that multiplies.
local cluster_reduce = require("pieces.hopper.cluster_reduce")
local cost_model = require("pieces.hopper.cost_model")
local dequantise = require("pieces.hopper.dequantise")
local norm = require("pieces.linear.norm")
local reader = require("pieces.linear.reader")
local tma_pipeline = require("pieces.hopper.tma_pipeline")
local util = require("core.util")

local CUTS_TRIED = 12
local EPILOGUE_REGISTERS = 8
local NORM_REGISTERS = 56 -- that a norm warp needs
local ONE_BLOCK_CARVEOUT = 70 -- per cent: too little for two blocks that each fill half an SM
local MOST_CHUNK_BYTES = 480 -- so that a box of TMA holds 256 weights of a row, with its padding
local MOST_K = 1 << 24 -- so that offsets within a row fit in an int

local family = {
    contract = 1,
    op = "linear",
    fuses = true,
    tags = { "deterministic" },
    template = "families/wgmma.cu.in",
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
function family.serves(job)
    local step, blocks = tma_pipeline.row_step(job), 256 / job.format.block_elements
    if tma_pipeline.splits_x(job) and (job.format.codes or job.dtype ~= "bf16") then
        return nil, "except with bf16 weights, it rounds x times the norm's weights; see rounding=stepwise"
    elseif job.k and job.k > MOST_K then
        return nil, ("k is greater than %d"):format(MOST_K)
    elseif step > 8 then
        return nil, ("rows of %d bytes start at odd addresses"):format(job.row_bytes)
    elseif step > 1 and job.problem.n % step ~= 0 then
        return nil, ("rows of %d bytes need n to be a multiple of %d"):format(job.row_bytes, step)
    elseif job.gates and job.n and job.problem.n % 8 ~= 0 then
        return nil, "with a gate, n must be a multiple of 8"
    elseif job.format.codes and (blocks % 1 ~= 0 or blocks * job.format.block_bytes > MOST_CHUNK_BYTES) then
        return nil, "one copy cannot take 256 of its weights in whole blocks"
    elseif job.format.codes then
        return dequantise.serve(job)
    end
    return true
end

---@param job table
---@return integer
function family.priority(job)
    if not job.target.tma_by_default then
        return -1
    end
    local least_batch = (job.format.codes or job.norms and job.stepwise) and 9 or 17
    if job.format.lossless then
        least_batch = job.repacked and 3 or 5
    elseif job.format.codes and job.stepwise and (job.norms or job.n < 192 * job.target.sm_count) then
        least_batch = 5 -- staged keeps up to batch 8 only where its blocks can be tall, and have no norm to apply
    end
    return job.batch >= least_batch and 30 or 1
end

local function row_multiple(job)
    return job.gates and 32 or job.format.codes and 16 or 8
end

-- More warps help a short block where they have work to do beside waiting: unpacking, or feeding mma.sync.
local function k_group_choices(job, cut)
    if not job.format.codes then
        return { 1, not job.target.has.wgmma and cut.rows <= 64 and 2 or nil }
    elseif cut.rows > 128 then
        return { 1 }
    end
    return { 1, 2, cut.rows <= 64 and cut.waves <= 1 and job.batch <= 16 and 3 or nil }
end

local function parameters_of(cut)
    return { rows = cut.rows, k_blocks = cut.k_blocks, row_blocks = cut.row_blocks, batch_blocks = cut.batch_blocks }
end

---@param job table
---@return table<string, integer[]>[]
function family.space(job)
    local spaces, quantised = {}, job.format.codes
    local cuts = table.move(cost_model.rank(job, row_multiple(job)), 1, CUTS_TRIED, 1, {})
    if quantised and job.norms and job.batch <= 8 and job.n > 64 * job.target.sm_count then
        -- With so little x to normalise, many short blocks may win by filling the SMs evenly.
        for _, rows in ipairs({ 64, 128 }) do
            table.insert(cuts, 2, { rows = rows, k_blocks = 2, row_blocks = 1, batch_blocks = 1, waves = 2 })
        end
    end
    local may_fill_an_sm = quantised or job.chained or tma_pipeline.splits_x(job)
    for i, cut in ipairs(cuts) do
        local several = cut.waves > 1
        spaces[i] = {
            k_groups = k_group_choices(job, cut),
            slices = quantised and { 4 } or cut.rows > 64 and { 1, 2 } or { 2 },
            resident = several and { 1, 2, 3, 4 } or (may_fill_an_sm or cut.rows > 128) and { 1, 2 } or { 2, 3 },
            early = job.chained and several and { 0, 1 } or { 0 },
            prefetch = quantised and job.chained and not several and { 0, 3 } or { 0 },
        }
        for name, value in pairs(parameters_of(cut)) do
            spaces[i][name] = { value }
        end
    end
    return spaces
end

-- Memory bounds lossless weights. A large matrix keeps it busiest as many small blocks, which start and end at different times.
local function in_small_blocks(job)
    local wanted = util.ceil_div(12 * job.target.sm_count, util.ceil_div(job.n, 64))
    return {
        rows = 64, k_blocks = math.max(1, math.min(wanted, job.norms and 2 or 4, job.k // 1024)), row_blocks = 1, batch_blocks = 1,
        k_groups = 1, slices = 4, resident = job.norms and 2 or 3, early = job.chained and 1 or 0, prefetch = 0,
    }
end

---@param job table
---@return table<string, integer>
function family.default(job)
    local cut, quantised = cost_model.rank(job, row_multiple(job))[1], job.format.codes
    if job.format.lossless and job.batch <= 16 and job.n > 128 * job.target.sm_count then
        return in_small_blocks(job)
    elseif quantised and job.norms and cut.waves > 4 and job.batch <= (job.k <= 2048 and 32 or 8) then
        cut = merge(cut, { rows = 128, k_blocks = 1, row_blocks = 1 }) -- one block's start then hides behind another's work
    elseif quantised and cut.rows > 192 then
        cut = merge(cut, { rows = 256 }) -- the idle warps of the last warpgroup would work all the same
    end
    local takes_turns = quantised and not job.format.lossless and job.k > 256 * cut.k_blocks
    local parameters = merge(parameters_of(cut), {
        k_groups = takes_turns and cut.rows <= 64 and cut.waves == 1 and job.batch <= 32 and 2 or 1,
        slices = quantised and 4 or cut.rows > 96 and 1 or 2, resident = 2, early = 0, prefetch = 0,
    })
    if job.in_model and job.target.has.wgmma then
        parameters.early = (job.brief or cut.waves > 4) and 1 or 0
        -- The SMs that the previous kernel leaves first would each take two blocks of a single wave, and finish last.
        parameters.carveout = cut.waves == 1 and ONE_BLOCK_CARVEOUT or nil
    end
    -- Long streams of 16-bit weights do better with a whole SM's stages than with an early start.
    if not quantised and not job.brief and (job.in_model or tma_pipeline.splits_x(job)) and job.target.has.wgmma then
        parameters = merge(parameters, { resident = 1, slices = cut.rows > 128 and 1 or 2 })
        parameters.carveout = nil
    end
    return parameters
end

-- The sums, and allowances for the rest that were fitted to ptxas's reports.
local function count_registers(job, columns, read)
    local sums, working = columns // 2, 32
    if read then
        -- Unpacking needs temporaries, and a repacked chunk stays in registers meanwhile.
        working = 48 + (job.repacked and read.registers or 0)
    end
    local epilogue = (job.problem.bias ~= 0 or job.problem.residual ~= 0) and EPILOGUE_REGISTERS or 0
    return sums + working + epilogue
end

-- Each of an SM's four schedulers has 512 registers a lane, which its warps get in eights.
local function register_budget(config, warps)
    return math.min(168, 512 // util.ceil_div(config.resident * warps, 4) // 8 * 8)
end

-- The warps that apply the norm: one for each eight rows of x, up to four, but fewer rather than take registers from the consumers.
-- With only eight rows two split k, which halves the wait for the first stage. In f16 a warp must see whole rows, to scale them.
local function norm_warps_of(job, config, columns, other_warps, needed)
    local groups, candidates = columns // 8, {}
    if groups == 1 and config.slices % 2 == 0 and job.dtype == "bf16" then
        table.insert(candidates, { along_rows = 1, along_k = 2, count = 2 })
    end
    for most = 4, 1, -1 do
        local count = util.ceil_div(groups, util.ceil_div(groups, most))
        table.insert(candidates, { along_rows = count, along_k = 1, count = count })
    end
    -- Unpacking is quicker with some registers to spare, so those count for more than a third and a fourth warp.
    for _, wanted in ipairs({ math.min(needed + 16, register_budget(config, other_warps + 2)), needed }) do
        for _, warps in ipairs(candidates) do
            if register_budget(config, other_warps + warps.count) >= math.max(wanted, needed, NORM_REGISTERS) then
                return warps
            end
        end
    end
    return false
end

-- When the bias and the residual are loaded. The earlier that is, the less the end waits, and the longer they take registers.
local function addends_moment(job, reduce, spare)
    local kinds = (job.problem.bias ~= 0 and reduce.matrices or 0) + (job.problem.residual ~= 0 and 1 or 0)
    local held = 4 * reduce.turns * kinds
    if kinds == 0 then
        return false
    elseif held <= spare + EPILOGUE_REGISTERS then
        return "before_loop"
    end
    return held <= spare + 32 and "after_loop" -- the temporaries of the loop are free by then
end

---@param job table
---@param config table
---@param uses_wgmma boolean
---@return table
function family.configure(job, config, uses_wgmma)
    local columns, row_warps = util.pad(job.batch, 0, 8), util.pad(util.ceil_div(config.rows, 16), 0, uses_wgmma and 4 or 1)
    local read, warps = job.format.codes and reader.describe(job, { shared = true, paired = true }), row_warps * config.k_groups
    local reduce = cluster_reduce(job, {
        rows = config.rows, row_step = tma_pipeline.row_step(job), columns = columns, warps = warps, k_groups = config.k_groups,
        k_blocks = config.k_blocks,
    })
    local needed = count_registers(job, columns, read) + (uses_wgmma and 0 or 16) -- mma.sync takes its operands in registers
    local norm_warps = job.norms and norm_warps_of(job, config, columns, warps + 1, needed)
    local all_warps = warps + 1 + (norm_warps and norm_warps.count or 0)
    local registers = register_budget(config, all_warps)
    -- Steps that are dequantised while the tensor cores work on the last ones. Four take 16 registers more than two.
    local unpacked = registers >= needed + 16 and 4 or 2
    local pipeline = tma_pipeline.describe(job, config, read, reduce)
    return {
        reader = read, dequantise = read and dequantise.describe(job, dequantise.scaling(job)),
        warpgroup = { columns = columns }, cluster_reduce = reduce,
        table_start = rawget(job.format, "table_bytes") and pipeline.table_start,
        tma_pipeline = pipeline, row_warps = row_warps, threads = 32 * all_warps,
        registers = registers, spare_registers = registers - needed, unpacked = unpacked, uses_wgmma = uses_wgmma,
        norm_warps = norm_warps,
        squares_by_mma = norm_warps and norm.squares_by_mma(job) and job.problem.norm ~= "rms" and columns <= 16 * norm_warps.along_rows,
        fetches_addends = addends_moment(job, reduce, registers - needed - (read and unpacked == 4 and 16 or 0)),
        stores_quads = job.problem.out == job.dtype and reduce.row_step == 1 and (not job.n or job.problem.n % 4 == 0),
    }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function family.check(job, config)
    local all_stages = config.tma_pipeline.all
    if config.rows % row_multiple(job) ~= 0 then
        return nil, ("a block's rows must be a multiple of %d"):format(row_multiple(job))
    elseif job.format.codes and config.slices ~= 4 then
        return nil, "a stage of quantised weights has four slices"
    elseif config.row_blocks > 1 and not job.target.has.multicast then
        return nil, job.target.arch .. " has no multicast by which blocks could share x"
    elseif config.k_blocks * config.row_blocks > 8 then
        return nil, "a cluster has at most 8 blocks"
    elseif all_stages and config.k_blocks > all_stages then
        return nil, "a block would have no part of k"
    elseif all_stages and config.k_blocks * (config.k_groups - 1) >= all_stages then
        return nil, "a warpgroup would have no part of k"
    elseif config.tma_pipeline.stages == 0 then
        return nil, "its stages would not fit in shared memory"
    elseif job.norms and job.dtype == "f16" and config.k_groups > 1 then
        return nil, "with a norm in f16, a warpgroup must see every stage"
    elseif config.spare_registers < 0 or job.norms and not config.norm_warps then
        return nil, "its sums would not fit in registers"
    end
    return true
end

---@param job table
---@param config table
---@return boolean
function family.promising(job, config)
    local pipeline = config.tma_pipeline
    local fits_twice = 2 * (pipeline.bytes + 1024) <= job.target.shared_bytes_per_sm
    local several_waves = util.ceil_div(job.n, config.rows) * config.k_blocks * config.batch_blocks > job.target.sm_count
    if config.prefetch > 0 and pipeline.covered then
        return false -- there is nothing left to prefetch
    elseif config.resident == 1 and fits_twice and config.threads <= 288 then
        return false -- resident=2 gives the same kernel
    elseif job.format.lossless then
        return pipeline.covered or config.resident * pipeline.stages >= 3 -- its stages are large, and memory is the limit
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
function family.launch(job, config)
    local maps, guards = tma_pipeline.maps(job, config)
    util.extend(guards, reader.guards(job, 64))
    if not job.k then
        table.insert(guards, { "k", most = MOST_K })
    end
    if job.norms and not job.problem.norm then
        table.insert(guards, { "norm", least = 1 })
    end
    if job.gates and not job.problem.glu then
        table.insert(guards, { "act", least = 1 })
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

return family
