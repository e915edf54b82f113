-- y = x W^T + bias, summed in f32. It may also normalise x first, gate a second product with the
-- first, and add a residual.
local activations = require("pieces.pointwise.activations")
local catalogue = require("core.catalogue")
local util = require("core.util")

local linear = merge(require("pieces.linear.schema"))

local MOST_BATCH = 64
local BRIEF_BYTES = 8 << 20 -- reading no more takes about as long as a launch and its first loads
local SCALINGS = { none = 0, tensor = 1, row = 2, block = 3 }
local NORMS = { none = 0, rms = 1, rms1p = 2 }

-- Relative L2 errors against float64: of rounding once, and the limits with rounding=once.
local ONE_ROUNDING = { bf16 = 1.7e-3, f16 = 2.1e-4 }
local MARGIN = 1.2 -- for the spread of an error that is measured on few outputs
local TOLERANCES = {
    dense = { bf16 = 2.5e-3, f16 = 4e-4, f32 = 1e-5 },
    quantised = { bf16 = 4e-3, f16 = 1e-3, f32 = 1e-5 },
}

---A general kernel covers any batch with a block for every `batch` rows of x.
linear.general_parameters = { batch = { 1, MOST_BATCH } }

---@param problem table
---@return string? reason why it is no problem of this op
function linear.check(problem)
    local format = catalogue.format(problem.weights)
    if not format.codes and problem.weights ~= problem.dtype then
        return ("weights=%s cannot be multiplied; convert it to %s"):format(problem.weights, problem.dtype)
    elseif format.lossless and problem.dtype ~= "bf16" then
        return ("weights=%s needs dtype=bf16, and not %s"):format(problem.weights, problem.dtype)
    end
end

---@param problem table
---@return boolean
function linear.specialises(problem)
    return problem.n > 0 and problem.k > 0 and problem.batch > 0 and problem.batch <= MOST_BATCH
end

local function row_bytes(format, length)
    return length // format.block_elements * format.block_bytes
end

-- An unfused model rounds the weights, x in the norm, and each op's result. Independent roundings add up in squares. That of x
-- counts as four, since a few outliers may carry a whole row, and one rounding can be over twice the typical size. A gate counts
-- those of its two products about three times over.
local function tolerance(problem, format)
    local quantised = format.codes and not format.lossless
    local once = TOLERANCES[quantised and "quantised" or "dense"][problem.dtype]
    if problem.rounding == "once" or problem.dtype == "f32" then
        return once
    end
    local roundings = 1 + (quantised and 1 or 0) + (problem.norm == "none" and 0 or 4)
    if problem.glu ~= "none" then
        roundings = 3 * roundings + 2
    end
    return math.max(once, ONE_ROUNDING[problem.dtype] * math.sqrt(roundings) * MARGIN)
end

---@param problem table
---@return {tolerance: number, bytes: number}
function linear.facts(problem)
    local format, n, k = catalogue.format(problem.weights), problem.n, problem.k
    local element, out = catalogue.format(problem.dtype).block_bytes, catalogue.format(problem.out).block_bytes
    local scales = { none = 0, tensor = 1, row = n, block = util.ceil_div(n, 128) * util.ceil_div(k, 128) }
    local matrix = 1.0 * n * row_bytes(format, k) + problem.bias * n * element + 4 * scales[problem.scales]
    return {
        tolerance = tolerance(problem, format),
        bytes = matrix * (problem.glu == "none" and 1 or 2) + (problem.norm == "none" and 0 or k * element)
            + 1.0 * problem.batch * (k * element + (1 + problem.residual) * n * out),
    }
end

---What the families see. A size that is `false` is known only at run time.
---@param problem table
---@param target table
---@param parameters table<string, integer>
---@return table
function linear.job(problem, target, parameters)
    local format = catalogue.format(problem.weights)
    local repacked = problem.layout == "repacked"
    local lane_rows = 64 // target.warp_width
    local norms, gates = problem.norm ~= "none", problem.glu ~= "none"
    local rescales = not format.scaled and problem.scales ~= "none"
    local batch, batch_blocks = problem.batch or parameters.batch, rawget(parameters, "batch_blocks") or 1
    if problem.batch and batch_blocks > 1 then
        batch = util.ceil_div(batch, batch_blocks)
    end
    local bytes = problem.n and problem.k and 1.0 * problem.n * row_bytes(format, problem.k) * (gates and 2 or 1)
    local chained = problem.launch == "chained" and target.has.dependent_launch
    local streams = bytes and bytes > target.cache_bytes // 4 -- the weights push everything else out of L2
    return util.strict({
        problem = problem, target = target, format = format, repacked = repacked,
        -- Each is true if the kernel must do it, or be ready to.
        norms = norms, gates = gates, rescales = rescales, fused = norms or gates or rescales or problem.bias ~= 0 or problem.residual ~= 0,
        stepwise = problem.rounding == "stepwise", -- intermediates may be rounded to dtype
        n = problem.n and problem.n * (gates and 2 or 1), -- rows of weights, in both matrices
        k = problem.k, row_bytes = problem.k and row_bytes(format, problem.k),
        batch = batch, -- the most rows of x that a block takes
        columns = batch * (norms and problem.batch and 2 or 1), -- that those need on tensor cores
        dtype = problem.dtype, element_bytes = catalogue.format(problem.dtype).block_bytes,
        chained = chained,
        in_model = chained and problem.rounding == "stepwise", -- it likely runs between a layer's other kernels, not after itself
        brief = bytes and bytes <= BRIEF_BYTES, streams = streams,
        lane_rows = lane_rows, tile_batch = 16 // lane_rows,
        label = (format.codes and format.name .. "_" or "") .. problem.dtype,
        prepare = batch ~= problem.batch and "take_own_rows_of_x",
    })
end

---@param job table
---@param family table
---@return string? reason why the family cannot serve the job
function linear.refuses(job, family)
    if not family.fuses and (job.norms or job.gates or job.problem.residual ~= 0) then
        return "it fuses no norm, gate or residual"
    elseif not family.fuses and job.rescales then
        return "it has no epilogue that could apply the scales"
    end
end

---@param job table
---@return table[]
function linear.values(job)
    local problem = job.problem
    local values = {
        { name = "x", type = "const u8 *" },
        { name = "w", type = "const u8 *" },
        { name = "y", type = "u8 *" },
        { name = "bias", type = "const u8 *" },
        { name = "scales", type = "const float *" },
        { name = "x_stride", type = "i64 " },
        { name = "w_stride", type = "i64 ", constant = job.row_bytes },
        { name = "y_stride", type = "i64 " },
        { name = "n", type = "int ", constant = problem.n },
        { name = "k", type = "int ", constant = job.k },
        { name = "batch", type = "int ", constant = problem.batch == 1 and 1 },
        { name = "out_f32", type = "int ", constant = problem.out and (problem.out == "f32" and 1 or 0) },
        { name = "scaling", type = "int ", constant = problem.scales and SCALINGS[problem.scales] },
    }
    return not job.fused and values or util.extend(values, {
        { name = "norm", type = "int ", constant = problem.norm and NORMS[problem.norm] },
        { name = "norm_weight", type = "const u8 *" },
        { name = "epsilon", type = "u32 " },
        { name = "act", type = "int ", constant = problem.glu and activations[problem.glu] },
        { name = "w_up", type = "const u8 *" },
        { name = "bias_up", type = "const u8 *" },
        { name = "scales_up", type = "const float *" },
        { name = "residual", type = "const u8 *" },
        { name = "residual_stride", type = "i64 " },
    })
end

-- A family that imports nothing is given pieces by the fields of its config. It may have its own copies of them, so these are
-- the names that it would know.
local IMPLIED_PIECES = {
    { field = "fused", "activations", "norm" },
    { field = "reader", "codes", "weights", "values", "inputs" },
    { field = "tiles", "tiles" },
    { field = "rounded", "rounded" },
    { field = "partials", "partials" },
    { field = "warpgroup", "warpgroup" },
    { field = "inbox", "inbox" },
    { field = "rings", "rings" },
}

---@param scope table the job and the variant's config
---@param imports boolean whether the family's template imports its pieces
---@return string
function linear.library(scope, imports)
    scope.import(imports and "pieces/linear/operands.cu.in" or "pieces/operands.cu.in")
    for _, implied in ipairs(imports and {} or IMPLIED_PIECES) do
        for _, piece in ipairs(scope[implied.field] and implied or {}) do
            scope.import(("pieces/%s.cu.in"):format(piece))
        end
    end
    return scope.format.source
end

---@param job table
---@param launch table the family's, which covers n with the grid's first axis, and says `splits_x` if a norm
---  makes two columns of each row of x
function linear.complete_launch(job, launch)
    if not job.problem.batch then
        launch.grid[2] = { launch.splits_x and "columns" or "batch", per = job.batch }
    elseif job.problem.batch > 1 then
        launch.grid[2] = job.prepare and { "batch", per = job.batch } or nil
        table.insert(launch.guards, { "batch", most = job.problem.batch })
    end
end

return linear
