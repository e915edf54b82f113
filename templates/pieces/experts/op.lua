-- What the ops experts_up and experts_down share. Each is `linear` for every expert that some token chose, over just those tokens.
--
-- A pair is a token with one of its top_k slots, and pairs count through the rows of `ids`. A family is shown the job of `linear`
-- for one expert's matrix, with at most `tokens` of its pairs as the batch. `routed` in that job is the op's own problem.
local catalogue = require("core.catalogue")
local linear = require("ops.linear")
local op = require("core.op")
local reference = require("pieces.experts.reference")
local repack = require("pieces.quant.repack")
local schema = require("core.schema")
local util = require("core.util")

local WEIGHT_RULES = require("pieces.linear.weight_rules")

local experts = {}

local MOST_BATCH = 64
local MOST_TOKENS = { bf16 = 32, f16 = 32, f32 = 4 }
local DRAWS = 3

-- Values of `linear` that its templates may read, and that neither op has.
local ABSENT = { y = true, y_stride = true, residual = true, residual_stride = true }

local function power_of_two_from(least)
    local power = 1
    while power < least do
        power = 2 * power
    end
    return power
end

---The numbers of rows of x that a block might take at once. The first is enough for nearly every expert if tokens choose at random.
---@param problem table
---@return integer[]
function experts.token_choices(problem)
    if problem.batch == 1 then
        return { 1 }
    end
    local most = math.min(power_of_two_from(problem.batch), MOST_TOKENS[problem.dtype])
    local mean = problem.batch * problem.top_k / problem.experts
    local usual = math.min(most, power_of_two_from(mean + 2.5 * math.sqrt(mean) + 1))
    return { usual, math.max(2, usual // 2), math.min(most, 2 * usual) }
end

local function as_linear(problem, own, tokens)
    return util.strict(merge({
        op = "linear", text = problem.text, general = problem.general, routed = problem,
        n = problem.n, k = problem.k, batch = tokens, dtype = problem.dtype, weights = problem.weights, bias = problem.bias,
        launch = problem.launch, scales = problem.scales, layout = problem.layout, residual = 0, rounding = "stepwise",
    }, own.as_linear(problem)))
end

local function job(own, problem, target, parameters)
    problem = rawget(problem, "routed") or problem
    local touched = problem.general and 1 or reference.touched(problem)
    local tokens = rawget(parameters, "tokens") or experts.token_choices(problem)[1]
    local product = linear.job(as_linear(problem, own, tokens), target, {})
    local bytes = product.n and 1.0 * touched * product.n * product.row_bytes
    return util.strict(merge(product, {
        routed = problem, half = own.half, touched = touched, enter = "run_experts", brief = false, in_model = false,
        tails = product.repacked and product.format.block_elements < repack.LENGTH and (problem.k or 1) % repack.LENGTH > 0,
        streams = bytes and bytes > target.cache_bytes // 4,
    }))
end

-- What the op declares, and those values of `linear` that are constants or have other types there.
local function values(module, own_job)
    local list, places = op.defaults(module).values({ problem = own_job.routed }), {}
    for i, value in ipairs(list) do
        places[value.name] = i
    end
    for _, value in ipairs(linear.values(own_job)) do
        if places[value.name] and not ABSENT[value.name] and value.name ~= "act" and value.name ~= "batch" then
            list[places[value.name]] = value
        end
    end
    list[places.batch] = { name = "batch", type = "int ", constant = own_job.routed.batch == 1 and 1 }
    return list
end

local function similar(problem)
    return op.combine(problem, {
        function(other) return { bias = 1 - other.bias } end,
        function(other) return rawget(other, "residual") and { residual = 1 - other.residual } end,
        function(other) return rawget(other, "glu") and other.glu ~= "silu" and { glu = "silu" } or nil end,
        op.other_launch, op.round_batch,
        function(other)
            local like = other.scales == "none" and catalogue.format(other.weights).tuned_like
            return like and { weights = like } or nil
        end,
    })
end

-- The floor counts each expert that is touched once.
local function bytes(own, problem)
    local one = linear.facts(as_linear(problem, own, 0)).bytes
    return reference.touched(problem) * one + problem.batch * own.activation_bytes(problem, catalogue.format(problem.dtype).block_bytes)
end

local KEYS = {
    { name = "n", kind = "dimension" },
    { name = "k", kind = "dimension" },
    { name = "experts", kind = "dimension" },
    { name = "top_k", kind = "dimension" },
    schema.BATCH,
    { name = "dtype", kind = "format" },
    { name = "weights", kind = "format", follows = "dtype" },
    { name = "bias", kind = "flag" },
    schema.LAUNCH,
    { name = "scales", one_of = { "none", "tensor", "row", "block" }, default = "none" },
    { name = "layout", one_of = { "native", "repacked" }, default = "native" },
}

-- `w_rows` are one expert's rows in w, and `scale_pitch` its scales there.
local DERIVED = {
    { name = "scaling", is = "scales == 'none' ? 0 : scales == 'tensor' ? 1 : scales == 'row' ? 2 : 3" },
    { name = "scale_pitch", is = "scaling < 2 ? scaling : scaling == 2 ? w_rows : (w_rows + 127) / 128 * ((k + 127) / 128)" },
    { name = "repacked", is = "layout == 'repacked'" },
    { name = "pairs", is = "batch * top_k", c_type = "int" },
    { name = "stack_rows", is = "(experts - 1) * w_rows + n" }, -- from the first row of w or of w_up to its last
    { name = "pair_outputs", is = "pairs * n" },
    -- The blocks along the grid's y axis: one for each pair, or if that is fewer, for each expert and for the ids out of range.
    { name = "slots", is = "batch == 1 || pairs <= experts ? pairs : experts + 1" },
}

local REQUIRES = {
    schema.require_float("dtype"),
    { holds = "experts >= 1 && experts <= 4096", message = "experts={experts} is not between 1 and 4096" },
    { holds = "top_k >= 1 && top_k <= 32", message = "top_k={top_k} is not between 1 and 32" },
    { holds = "k >= 1", message = "k=0, but an expert needs inputs" },
    {
        holds = "!repacked || n % weights.tile_rows == 0",
        message = "repacked {weights} needs n to be a multiple of {weights.tile_rows}, but it is {n}; use the native layout",
    },
    {
        holds = "!repacked || w.address % 16 == 0 && w.stride == k / weights.block_elements * weights.block_bytes",
        message = "repacked weights must be dense, and lie at a multiple of 16 bytes",
    },
}

---A stack of the experts' matrices, one below the other.
---@param fields table
---@return table operand
function experts.stack(fields)
    return merge({
        access = "read", type = "weights", early = true, repeats_rows = true,
        repacked = function(problem) return problem.layout == "repacked" end,
    }, fields)
end

---@class ExpertsHalf
---@field half "up"|"down"
---@field as_linear fun(problem: table): table the keys of `linear` that are the half's own
---@field activation_bytes fun(problem: table, element: integer): number that a token moves
---@field module table the op's own fields. Its keys, derived values and requirements are joined with those that both have

---@param own ExpertsHalf
---@return table module
function experts.op(own)
    local module = merge(own.module, {
        keys = util.extend(util.extend({}, KEYS), own.module.keys),
        derived = util.extend(util.extend({}, own.module.derived), DERIVED),
        requires = util.extend(util.extend(util.extend({}, REQUIRES), WEIGHT_RULES), own.module.requires),
    })
    return merge(module, {
        most_batch = MOST_BATCH, draws = DRAWS, similar = similar, check = linear.check, refuses = linear.refuses,
        job = function(problem, target, parameters) return job(own, problem, target, parameters) end,
        values = function(own_job) return values(module, own_job) end,
        bytes = function(problem) return bytes(own, problem) end,
        facts = function() return { reads_part = true } end,
        library = function(scope, imports)
            scope.import(scope.group_offset and ("pieces/experts/%s.cu.in"):format(own.half) or "pieces/experts/expert.cu.in")
            return linear.library(scope, imports)
        end,
        complete_launch = function(own_job, launch)
            launch.guards[#launch.guards + 1] = own_job.routed.batch and { "batch", most = own_job.routed.batch } or nil
        end,
    })
end

---The largest relative error of a half's output.
---@param own ExpertsHalf
---@param problem table
---@return number
function experts.tolerance(own, problem)
    local product, format = as_linear(problem, own, 1), catalogue.format(problem.weights)
    local rounds = product.norm ~= "none" or product.glu ~= "none" and format.codes and not format.lossless
    return linear.facts(util.strict(merge(product, { rounding = rounds and "stepwise" or "once" }))).tolerance
end

return experts
