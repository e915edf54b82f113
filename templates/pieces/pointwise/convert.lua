-- What the ops `convert` and `add` share: tensors of up to four dimensions, in any format, read as f32.
local catalogue = require("core.catalogue")
local util = require("core.util")

local convert = {}

local function is_readable(format)
    return format.blocked or not format.codes and not format.opaque
end

local function is_writable(format)
    return not format.codes and not format.opaque or format.source:find(format.name .. "_quantise", 1, true) ~= nil
end

local function has_search(format)
    return format.source:find(format.name .. "_search", 1, true) ~= nil
end

local function refuse_search(name)
    local names = {}
    for _, format in ipairs(catalogue.formats()) do
        names[#names + 1] = has_search(format) and format.name or nil
    end
    return ("%s has no search for its scales; fit=search is for %s"):format(name, table.concat(names, ", "))
end

---Whether values can go from one format to the other.
---@param from table
---@param to table
---@return boolean
function convert.handles(from, to)
    return is_readable(from) and is_writable(to) and (from.name == "i32") == (to.name == "i32")
end

---The largest relative L2 error of values that are written in a format. A plain type must hold exactly the nearest value.
---A quantiser's error is about one step of its codes, and a wrong code costs many times more.
---@param name string
---@return number
function convert.tolerance(name)
    local format = catalogue.format(name)
    return format.blocked and 3 * 2.0 ^ -(8 * format.block_bytes // format.block_elements) or 0
end

-- The op imports the pieces, and not the template, because users' copies of the family rely on that.
local function library(scope)
    scope.import("pieces/quant/quantise.cu.in")
    scope.import("pieces/quant/fit.cu.in")
    scope.import("pieces/quant/search.cu.in")
    scope.import("pieces/quant/unpack.cu.in")
    return ""
end

---@param from string the key of the format that a general kernel is told at run time
---@param to string the key of the result's format
---@param adds boolean whether x, in the result's format, is added to that operand
---@return table op
function convert.op(from, to, adds)
    local op = {
        kernels_agree = true, recorded = false, independent = { key = "batch" }, library = library,
        derived = { { name = "type", is = from }, { name = "elements", is = "batch * n" } },
        requires = {
            { holds = ("!%s.scaled"):format(from), message = ("{%s} keeps its scales apart, and cannot be converted"):format(from) },
            { holds = ("!%s.scaled"):format(to), message = ("{%s} keeps its scales apart, and cannot be converted"):format(to) },
            {
                holds = ("(%s == 'i32') == (%s == 'i32')"):format(from, to), unsupported = true,
                message = ("integers and floats do not mix, but these are {%s} and {%s}"):format(from, to),
            },
        },
    }

    function op.check(problem)
        if catalogue.format(problem[to]).lossless then
            return ("not every matrix fits in %s, so the op import_bf16 makes it, and says if one does not"):format(problem[to])
        elseif not convert.handles(catalogue.format(problem[from]), catalogue.format(problem[to])) then
            local reason = is_writable(catalogue.format(problem[to])) and "" or ", which has no quantiser"
            return ("%s cannot be converted to %s%s"):format(problem[from], problem[to], reason)
        elseif not adds and problem.fit == "search" and not has_search(catalogue.format(problem[to])) then
            return refuse_search(problem[to])
        end
    end

    function op.job(problem, target)
        local result, sources = catalogue.format(problem[to]), {}
        for _, format in ipairs(catalogue.formats_read_with(problem[from], problem.general)) do
            if convert.handles(format, result) or format.name == problem[from] then
                table.insert(sources, format)
            end
        end
        return util.strict({
            problem = problem, target = target, sources = sources, format = result, adds = adds, prepare = false,
            searches = not adds and problem.fit == "search",
            label = (problem.general and "to_" or problem[from] .. "_to_") .. result.name,
        })
    end

    return op
end

---A family for such an op.
---@param op string
---@param pattern string of its problems, with a place for each of two formats: the one read and the result's
---@return table family
function convert.family(op, pattern)
    return {
        contract = 1,
        op = op,
        summary = "a thread unpacks one block of the result, or four values, to f32 and writes them",
        tags = { "deterministic", "batch-invariant", "portable" },
        template = "pieces/pointwise/convert.cu.in",
        parameters = { warps = { 1, 16 } },
        space = function() return { warps = { 1, 2, 4, 8 } } end,
        default = function() return { warps = 4 } end,
        derive = function(job, config)
            return { threads = config.warps * job.target.warp_width, unit = math.max(4, job.format.block_elements) }
        end,
        launch = function(_, config)
            local grid = { { "elements", per = config.threads * config.unit, most = 1 << 20 } }
            return { threads = config.threads, registers = 128, grid = grid }
        end,
        generals = function()
            local list = {}
            for _, from in ipairs(catalogue.formats()) do
                for _, to in ipairs(catalogue.formats()) do
                    local general = {
                        pattern = pattern:format(from.name, to.name), priority = 0, parameters = { warps = 4 },
                        off_path = op == "convert" or from.blocked or to.blocked,
                    }
                    list[#list + 1] = convert.handles(from, to) and general or nil
                    if op == "convert" and convert.handles(from, to) and has_search(to) then
                        table.insert(list, merge(general, { pattern = general.pattern .. " fit=search", built_in = false }))
                    end
                end
            end
            return list
        end,
    }
end

return convert
