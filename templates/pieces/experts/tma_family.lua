-- The families wgmma and tma for experts. They multiply a stage as those of `linear` do. But an expert's matrix is too small to pay
-- for the start of a block, so a block goes on from one expert to the next. See up_stream.cu.in and down_stream.cu.in.
local balance = require("pieces.experts.balance")
local dequantise = require("pieces.hopper.dequantise")
local reader = require("pieces.linear.reader")
local util = require("core.util")

local MOST_EXPERTS, MOST_K, MOST_STAGES = 512, 1 << 24, 24
local RESERVED_BYTES = 1024 -- by the driver
local PASS_BYTES = 8

local PARAMETERS = {
    tokens = { 8, 32 }, -- of an expert, in one pass over its weights
    rows = { 16, 256 }, -- of each matrix
    k_groups = { 1, 4 }, -- sets of warps that take the stages in turn
    slices = { 1, 4 }, -- of 64 of k, in a stage
    resident = { 1, 4 }, -- blocks that an SM must have room for, which sets the stages and the registers of a thread
    early = { 0, 1 }, -- the next kernel may start at once, and not only as the last weights are asked for
}
local OWN_PARAMETERS = {
    up = { blocks = { 1, 4 } }, -- for each SM
    down = { k_blocks = { 1, 8 } }, -- blocks of a cluster that share out the passes
}

local function serves(job)
    if job.norms then
        return nil, "it applies no norm"
    elseif job.routed.experts > MOST_EXPERTS then
        return nil, ("there are more than %d experts"):format(MOST_EXPERTS)
    elseif job.k > MOST_K then
        return nil, ("k is greater than %d"):format(MOST_K)
    elseif not job.format.codes then
        return job.problem.n % 8 == 0 or nil, "n must be a multiple of 8"
    elseif not job.repacked then
        return nil, "it reads quantised weights only in the repacked layout"
    end
    return dequantise.takes(job.format, job.dtype)
end

-- Enough for nearly every expert, if tokens choose at random.
local function tokens_of(job)
    local mean = job.routed.batch * job.routed.top_k / job.routed.experts
    return math.min(32, util.pad(math.ceil(math.min(job.routed.batch, mean + 2.4 * math.sqrt(mean))), 0, 8))
end

local function most_passes(job, tokens)
    local pairs_count = job.routed.batch * job.routed.top_k
    return job.routed.batch == 1 and pairs_count or math.min(pairs_count, job.routed.experts + pairs_count // tokens)
end

local function count_blocks(job, config)
    local row_groups = util.ceil_div(job.problem.n, config.rows)
    if job.half == "down" then
        return row_groups * config.k_blocks
    end
    return math.min(config.blocks * job.target.sm_count, row_groups * most_passes(job, config.tokens))
end

-- The sums that warps hand to each other: in up those of a unit, and in down each share's totals and the slots to which they are sent.
local function sums_bytes(job, config)
    if job.half == "up" then
        return (config.k_groups - 1) * 2 * config.rows * config.tokens * 4
    end
    local vectors = config.rows // 4 * job.routed.batch
    return 16 * config.k_groups * (vectors + (config.k_blocks > 1 and util.pad(vectors, 0, config.k_blocks) or 0))
end

-- The stages of x and of weights, then the sums, the mbarriers and the passes. A set of warps must meet each phase of the slots that
-- it uses, so their number is a multiple of k_groups.
local function lay_out(job, config, weight_bytes, most_stages)
    local pairs_count, stage_bytes = job.routed.batch * job.routed.top_k, weight_bytes + 128 * config.slices * config.tokens
    local passes_bytes = PASS_BYTES * (most_passes(job, config.tokens) + 2) + 4 * (2 * pairs_count + job.routed.experts)
    local room = job.target.shared_bytes_per_sm // config.resident - RESERVED_BYTES
    local fitting = (room - sums_bytes(job, config) - passes_bytes - 16 * (MOST_STAGES + 1)) // stage_bytes
    local stages = math.min(MOST_STAGES, fitting, util.pad(most_stages, 0, config.k_groups)) // config.k_groups * config.k_groups
    local mbarriers_start = stages * stage_bytes + sums_bytes(job, config)
    local passes_start = mbarriers_start + 8 * (2 * stages + 1)
    return util.strict({
        stages = stages, weight_bytes = weight_bytes, sums_start = stages * stage_bytes, mbarriers_start = mbarriers_start,
        passes_start = passes_start, bytes = passes_start + passes_bytes, covered = stages >= most_stages,
    })
end

local function derive(job, config, uses_wgmma)
    local read = job.format.codes and reader.describe(job, { shared = true, paired = true })
    local matrices, row_groups = job.gates and 2 or 1, util.ceil_div(job.problem.n, config.rows)
    local k_stages, passes = util.ceil_div(job.k, 64 * config.slices), most_passes(job, config.tokens)
    local most_stages = job.half == "down" and util.ceil_div(passes * k_stages, config.k_blocks)
        or util.ceil_div(passes * row_groups, count_blocks(job, config)) * k_stages
    local warps = config.rows // 16 * config.k_groups + 1
    -- The sums, and allowances for the rest that were fitted to ptxas's reports.
    local needed = matrices * config.tokens // 2 + (read and 40 + 12 * matrices + read.registers or 40) + (uses_wgmma and 0 or 16)
    local registers = math.min(168, 512 // util.ceil_div(config.resident * warps, 4) // 8 * 8)
    return {
        reader = read, dequantise = read and dequantise.describe(job, dequantise.scaling(job)), uses_wgmma = uses_wgmma,
        warpgroup = { columns = config.tokens }, tma_pipeline = { grouped = true }, unpacked = registers >= needed + 16 and 4 or 2,
        matrices = matrices, row_groups = row_groups, k_stages = k_stages, last_slices = job.k // 64 - (k_stages - 1) * config.slices,
        most_passes = passes, threads = 32 * warps, registers = registers, spare_registers = registers - needed,
        memory = lay_out(job, config, matrices * config.rows * (read and read.chunk_bytes or 128 * config.slices), most_stages),
    }
end

local function row_step(uses_wgmma)
    return uses_wgmma and 64 or 16
end

local function check(job, config)
    if config.rows % row_step(config.uses_wgmma) ~= 0 or config.tokens % 8 ~= 0 then
        return nil, ("rows must be a multiple of %d, and tokens of 8"):format(row_step(config.uses_wgmma))
    elseif config.slices == 3 or job.format.codes and config.slices ~= 4 then
        return nil, "a stage has 1, 2 or 4 slices, and one of quantised weights 4"
    elseif config.memory.stages < (config.memory.covered and 1 or 2) then
        return nil, "its stages would not fit in shared memory"
    elseif config.spare_registers < 0 then
        return nil, "its sums would not fit in registers"
    end
    return true
end

local function space(job, uses_wgmma)
    local spaces = {}
    for i, cut in ipairs(balance.even_cuts(job, row_step(uses_wgmma))) do
        spaces[i] = {
            tokens = { tokens_of(job) }, k_groups = job.format.codes and { 1, 2, 3, 4 } or { 1 },
            slices = job.format.codes and { 4 } or { 1, 2, 4 }, early = job.chained and { 0, 1 } or { 0 },
        }
        for name, value in pairs(cut) do
            spaces[i][name] = { value }
        end
    end
    return spaces
end

local function promising(job, config)
    local on_an_sm = math.min(config.resident, util.ceil_div(count_blocks(job, config), job.target.sm_count))
    if not config.memory.covered and config.memory.stages < math.max(3, 2 * config.k_groups) then
        return false -- too few stages would be in flight
    elseif not job.format.codes or job.format.lossless then
        return config.uses_wgmma or not job.target.has.wgmma -- mma.sync gains nothing where memory is the limit
    end
    return on_an_sm * (config.threads // 32 - 1) >= 12 -- unpacking needs three warps for each scheduler
end

local function default(job, uses_wgmma)
    local cut = balance.even_cuts(job, row_step(uses_wgmma))[1]
    local k_groups = math.max(1, math.min(4, 16 * 16 // (cut.rows * cut.resident)))
    return merge(cut, {
        tokens = tokens_of(job), early = 0, k_groups = job.format.codes and not job.format.lossless and k_groups or 1,
        slices = job.format.codes and 4 or 2,
    })
end

-- One token's few experts, and the short rows of a small expert's down, end before a stream of quantised weights has paid for its start.
local function priority(job, uses_wgmma)
    if not job.target.tma_by_default or job.target.has.wgmma and not uses_wgmma then
        return -1
    end
    local is_brief = job.routed.batch == 1 or job.half == "down" and job.k < 2048
    return job.format.codes and is_brief and 2 or 30
end

local function weight_map(config, address)
    local rows = { "stack_rows", stride = "w_stride" }
    return {
        address = address, element_bytes = 2, swizzle_bytes = 128,
        dimensions = {
            { "k", most = 64, box = 64 }, merge(rows, { most = 8, box = 8 }), { "k", per = 64, times = 128, box = config.slices },
            merge(rows, { per = 8, times = 8, box = config.rows // 8 }),
        },
    }
end

local function launch(job, config)
    local cluster = job.half == "down" and config.k_blocks or 1
    local maps = job.repacked and {} or { weight_map(config, "w"), job.gates and weight_map(config, "w_up") or nil }
    return {
        threads = config.threads, shared_bytes = config.memory.bytes, registers = config.registers, resident = config.resident,
        cluster = cluster, maps = maps, guards = reader.guards(job, 64),
        grid = { { "pair_outputs", most = count_blocks(job, config) // cluster } },
    }
end

---@param half "up"|"down"
---@param uses_wgmma boolean
---@return table family
return function(half, uses_wgmma)
    return {
        contract = 1, op = "experts_" .. half, fuses = true, tags = { "deterministic" },
        summary = ("the family %s of linear, in blocks that go on from one expert to the next"):format(uses_wgmma and "wgmma" or "tma"),
        template = ("pieces/experts/%s_stream.cu.in"):format(half),
        needs = { features = { "bulk_copy", "clusters" }, wgmma = uses_wgmma or nil, dtypes = { "bf16", "f16" }, k_multiple = 64 },
        parameters = merge(PARAMETERS, OWN_PARAMETERS[half]),
        priority = function(job) return priority(job, uses_wgmma) end,
        derive = function(job, config) return derive(job, config, uses_wgmma) end,
        space = function(job) return space(job, uses_wgmma) end,
        default = function(job) return default(job, uses_wgmma) end,
        serves = serves, check = check, promising = promising, launch = launch,
    }
end
