-- Makes a family of `linear` one of experts_up or experts_down. It gains the parameter `tokens`: how many of an expert's pairs a block
-- multiplies in one pass over the weights.
local catalogue = require("core.catalogue")
local experts = require("pieces.experts.op")
local generals = require("pieces.linear.generals")
local repack = require("pieces.quant.repack")
local util = require("core.util")

local RESCALED = require("pieces.linear.rescaled")

-- What the family's own parameters must be where it has them. The grid's y axis is the experts', and has no blocks to spare.
local FIXED = { fill = 0, batch_blocks = 1, k_blocks = 1 }

local LEAST_BLOCK_BYTES = 16 << 10
local MOST_ROWS = { dot = 8, mma = 32 }

-- The families size their blocks to fill a GPU, of which each expert gets only a share. An expert's blocks form no clusters.
local function shared_out(job)
    local target = job.target
    return util.strict(merge(job, { target = util.strict(merge(target, {
        sm_count = math.max(1, target.sm_count // job.touched), has = util.strict(merge(target.has, { clusters = false })),
    })) }))
end

local function pattern(half, kind)
    local takes_scales = kind.format.scaled or kind.format.name == RESCALED
    return ("experts_%s n=* k=* experts=* top_k=* batch=* dtype=%s weights=%s bias=* launch=*%s layout=%s %s"):format(
        half, kind.dtype, kind.format.name, takes_scales and " scales=*" or "", kind.repacked and "repacked" or "native",
        half == "up" and "norm=* glu=*" or "residual=*")
end

-- The parameters of the general kernel that a family has for a kind of weights, if any.
local GENERALS = {
    dot = function(target, kind)
        local tokens = kind.format.blocked and 2 or 4
        return { tokens = tokens, rows = 2, depth = 1, aligned = 0, wide_fetch = 0, warps = 128 // target.warp_width }
    end,
    staged = function(target, kind)
        local cut = kind.format.blocked and { chunks = 1, stages = 2 } or { chunks = 2, stages = 3 }
        local cramped = kind.format.lossless and target.shared_bytes_per_block < 99 << 10
        return kind.dtype ~= "f32" and target.has.tensor_cores
            and merge(cut, { tokens = 8, row_warps = 2, warp_tiles = 1, k_warps = cramped and 1 or 2, k_blocks = 1, fill = 0 })
    end,
}

local function list_generals(half, name, target)
    local list = {}
    for _, kind in ipairs(GENERALS[name] and generals({ "bf16", "f16", "f32" }) or {}) do
        local parameters = GENERALS[name](target, kind)
        list[#list + 1] = parameters and {
            pattern = pattern(half, kind), parameters = merge(parameters, { early = 0 }), priority = name == "dot" and 0 or 10,
            tags = { "batch-invariant" }, built_in = kind.format.name == "bf16", off_path = name == "dot",
        } or nil
    end
    return list
end

local function spaces_for(inner, job)
    local list = {}
    for _, tokens in ipairs(experts.token_choices(job.routed)) do
        local own = shared_out(catalogue.op(job.routed.op).job(job.problem, job.target, { tokens = tokens }))
        local spaces = inner.serves(own) and inner.space(own) or {}
        for _, space in ipairs((spaces[1] or not inner.serves(own)) and spaces or { spaces }) do
            space = merge(space, { tokens = { tokens } }, job.half == "up" and { early = { 0 } } or {})
            for name, value in pairs(FIXED) do
                space[name] = space[name] and { value }
            end
            table.insert(list, space)
        end
    end
    return list
end

local function default(inner, job)
    local parameters = merge(inner.default(job), { tokens = job.batch }, job.half == "up" and { early = 0 } or {})
    -- Every block reads the ids, and one of down also counts its arrival, so it must have enough weights to be worth that.
    while parameters.rows and parameters.rows < MOST_ROWS[inner.name] and parameters.rows * job.row_bytes < LEAST_BLOCK_BYTES do
        parameters.rows = 2 * parameters.rows
    end
    return parameters
end

local function check(inner, job, config)
    for name, value in pairs(FIXED) do
        if inner.parameters[name] and config[name] ~= value then
            return nil, ("%s must be %d for experts"):format(name, value)
        end
    end
    if (config.tokens == 1) ~= (job.routed.batch == 1) then
        return nil, "tokens must be 1 at batch 1, and only then"
    elseif config.rows < 2 then
        return nil, "a block needs at least two rows"
    end
    local served, reason = inner.serves(job)
    if not served then
        return nil, reason
    end
    return inner.check(job, config)
end

-- For one token, a launch is too brief to stage its weights.
local function priority(inner, job)
    return inner.name == "mma" and job.repacked and job.routed.batch == 1 and 20 or inner.priority(job)
end

local function serves(inner, job)
    if job.k and job.tails and inner.name ~= "staged" then
        return nil, ("it reads only whole tiles, so k must be a multiple of %d"):format(repack.LENGTH)
    end
    return inner.serves(job)
end

---@param half "up"|"down"
---@param name string the family of `linear`
---@return table family
return function(half, name)
    local inner = merge(require("families." .. name), { name = name })
    local function derive(job, parameters)
        job = shared_out(job)
        local config = inner.derive(job, parameters)
        local own_bytes = inner.launch(job, util.strict(merge(parameters, config))).shared_bytes
        return merge(config, { group_offset = util.pad(own_bytes, 0, 16) })
    end
    local function launch(job, config)
        local own = inner.launch(shared_out(job), config)
        own.grid[2] = { "slots" }
        own.guards[#own.guards + 1] = job.tails and name ~= "staged" and { "k", multiple = repack.LENGTH } or nil
        -- Behind the family's own memory lie the pass's pairs, their count, and a flag for each.
        return merge(own, { shared_bytes = config.group_offset + 4 * (2 * config.tokens + 1), registers = own.registers + 8 })
    end
    return merge(inner, {
        op = "experts_" .. half,
        summary = ("the family %s of linear, for each expert and its tokens"):format(name),
        template = ("families/%s.cu.in"):format(name),
        parameters = merge(inner.parameters, { tokens = { 1, 32 } }),
        space = function(job) return spaces_for(inner, job) end,
        default = function(job) return default(inner, shared_out(job)) end,
        serves = function(job) return serves(inner, shared_out(job)) end,
        priority = function(job) return priority(inner, shared_out(job)) end,
        check = function(job, config) return check(inner, shared_out(job), config) end,
        promising = function(job, config) return inner.promising(shared_out(job), config) end,
        derive = derive, launch = launch,
        generals = function(target) return list_generals(half, name, target) end,
    })
end
