-- What the ops `convert` and `add` share: tensors of up to four dimensions, in any format, read as f32.
local catalogue = require("core.catalogue")
local util = require("core.util")

local recoding = {}

local function is_readable(format)
    return format.blocked or not format.codes
end

local function is_writable(format)
    return not format.codes or format.source:find(format.name .. "_quantise", 1, true) ~= nil
end

---Whether values can go from one format to the other.
---@param from table
---@param to table
---@return boolean
function recoding.handles(from, to)
    return is_readable(from) and is_writable(to) and (from.name == "i32") == (to.name == "i32")
end

local function values(job)
    local list = {
        { name = "type", type = "i64 " }, { name = "n", type = "int ", constant = job.problem.n },
        { name = "batch", type = "i64 " }, { name = "extent1", type = "i64 " }, { name = "extent2", type = "i64 " },
    }
    for _, name in ipairs({ "x", "addend", "y" }) do
        table.insert(list, { name = name, type = name == "y" and "u8 *" or "const u8 *" })
        for dimension = 0, 3 do
            table.insert(list, { name = ("%s_stride%d"):format(name, dimension), type = "i64 " })
        end
    end
    return list
end

local function library(scope)
    local texts = {
        render("pieces/quant/block.cu.in", { alignment = 1, paired = false }),
        render("pieces/quant/codes.cu.in", { reader = { paired = false } }),
        render("pieces/quant/quantise.cu.in", {}), scope.format.source,
    }
    for _, format in ipairs(scope.sources) do
        table.insert(texts, format.source)
    end
    table.insert(texts, render("pieces/unpack.cu.in", scope))
    return table.concat(texts, "\n")
end

---@param from string the key of the format that a general kernel is told at run time
---@param to string the key of the result's format
---@param adds boolean whether x, in the result's format, is added to that operand
---@return table op
function recoding.op(from, to, adds)
    local op = { values = values, library = library }

    function op.check(problem)
        if not recoding.handles(catalogue.format(problem[from]), catalogue.format(problem[to])) then
            return ("%s cannot be converted to %s"):format(problem[from], problem[to])
        end
    end

    function op.specialises(problem)
        return problem.n > 0 and problem.batch > 0
    end

    -- A kernel must hit exactly the values that the result's format should hold.
    function op.facts(problem)
        local function bytes(key)
            local format = catalogue.format(problem[key])
            return 1.0 * problem.batch * (problem.n // format.block_elements) * format.block_bytes
        end
        return { tolerance = 0, bytes = bytes(from) + bytes(to) * (adds and 2 or 1) }
    end

    -- A general kernel reads every format, so one binary serves all the problems with the same result.
    function op.job(problem, target)
        local result, sources = catalogue.format(problem[to]), {}
        for _, format in ipairs(catalogue.formats()) do
            if problem.general and recoding.handles(format, result) or format.name == problem[from] then
                table.insert(sources, format)
            end
        end
        return util.strict({
            problem = problem, target = target, sources = sources, format = result, adds = adds, prepare = false,
            label = (problem.general and "to_" or problem[from] .. "_to_") .. result.name,
        })
    end

    return op
end

---A family for such an op.
---@param op string
---@param pattern string of its problems, with a place for each of two formats: the one read and the result's
---@return table family
function recoding.family(op, pattern)
    return {
        contract = 1,
        op = op,
        summary = "a thread unpacks one block of the result, or four values, to f32 and writes them",
        tags = { "deterministic", "batch-invariant", "portable" },
        template = "pieces/recode.cu.in",
        parameters = { warps = { 1, 16 } },
        space = function() return { warps = { 1, 2, 4, 8 } } end,
        default = function() return { warps = 4 } end,
        derive = function(job, shape)
            return { threads = shape.warps * job.target.warp_width, unit = math.max(4, job.format.block_elements) }
        end,
        launch = function(_, shape)
            local grid = { { "elements", per = shape.threads * shape.unit, most = 1 << 20 } }
            return { threads = shape.threads, registers = 128, grid = grid }
        end,
        generals = function()
            local list = {}
            for _, from in ipairs(catalogue.formats()) do
                for _, to in ipairs(catalogue.formats()) do
                    if recoding.handles(from, to) then
                        table.insert(list, { pattern = pattern:format(from.name, to.name), priority = 0, parameters = { warps = 4 } })
                    end
                end
            end
            return list
        end,
    }
end

return recoding
