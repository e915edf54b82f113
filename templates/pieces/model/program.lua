-- Writes a step program, whose syntax docs/pack.md gives.
local catalogue = require("core.catalogue")
local util = require("core.util")

local VERSION = 1
local USUAL_CONTEXT = 4096
local MOST_SIZE = 1 << 30

---@class Program
---@field package refuse fun(message: string)
---@field package lines table<string, string[]> by section
---@field package declared table<string, string> the rest of the line, by name
---@field package labels string[] of the ops
local Program = {}
Program.__index = Program

---@param refuse fun(message: string)
---@return Program
function Program.new(refuse)
    local lines = { weights = {}, tensors = {}, ops = {} }
    return setmetatable({ refuse = refuse, lines = lines, declared = {}, labels = {} }, Program)
end

local function spell_number(number)
    return math.type(number) == "integer" and tostring(number) or ("%.9g"):format(number)
end

local function spell_each(field, values)
    local fields = {}
    for i, value in ipairs(values) do
        fields[i] = ("; %s %s"):format(field, value)
    end
    return table.concat(fields)
end

-- Layers share a tensor by declaring it alike. A name that is declared otherwise gets a number, so callers use the one returned.
local function declare(self, section, kind, name, rest, shape)
    for _, size in ipairs(shape) do
        if type(size) == "number" and (size < 1 or size > MOST_SIZE) then
            self.refuse(("%s would have a size that is not from 1 to 2^30"):format(name))
        end
    end
    local own, number = name, 1
    while (self.declared[own] or rest) ~= rest do
        number = number + 1
        own = ("%s.%d"):format(name, number)
    end
    if not self.declared[own] then
        self.declared[own] = rest
        table.insert(self.lines[section], ("%s %s; %s"):format(kind, own, rest))
    end
    return own
end

---@param kind "state"|"cache"|"activation"
---@param name string
---@param type string
---@param shape (integer|string)[] numbers, or sizes of the step such as "rows"
---@return string name
function Program:tensor(kind, name, type, shape)
    return declare(self, "tensors", kind, name, "type " .. type .. spell_each("dim", shape), shape)
end

---Some columns of each row of an activation.
---@param name string
---@param of string
---@param offset integer
---@param shape (integer|string)[]
---@return string name
function Program:view(name, of, offset, shape)
    return declare(self, "tensors", "view", name, ("of %s; offset %d%s"):format(of, offset, spell_each("dim", shape)), shape)
end

---@param name string
---@param values number[]
---@return string name
function Program:constant(name, values)
    local words = {}
    for i, value in ipairs(values) do
        words[i] = math.abs(value) < 3e38 and spell_number(value) or self.refuse(("the settings make %s infinite"):format(name))
    end
    return declare(self, "weights", "constant", name, ("type f32; dim %d; values %s"):format(#words, table.concat(words, " ")), { #words })
end

local function spell_origin(source)
    if not source.problem then
        return ("; from %s %s %d"):format(source.name, source.type, source.shape[1])
    end
    local operands = {}
    for i, own in ipairs(source.sources) do
        operands[i] = ("%s %s %s %s"):format(own.operand, own.name, own.type, table.concat(own.shape, " "))
    end
    return ("; import %d %s"):format(source.shape[1], source.problem) .. spell_each("with", operands) .. spell_each("flaw", source.flaws)
end

---Stacks tensors of the file, or what imports make of them, along their first dimension.
---@param name string
---@param type string to which they are converted
---@param sources (Source|Import)[]
---@param options {repacked: boolean?, add: number?}
---@return string name
function Program:weight(name, type, sources, options)
    local shape, origins, format, packs = { 0, sources[1].shape[2] }, {}, catalogue.format(type), false
    for i, source in ipairs(sources) do
        shape[1], origins[i] = shape[1] + source.shape[1], spell_origin(source)
        packs = packs or format.lossless and source.type ~= type
    end
    origins[#origins + 1] = packs and "; lossless " .. format.codes or nil
    local rest = { "type ", type, spell_each("dim", shape), options.repacked and "; repacked" or "", table.concat(origins) }
    return declare(self, "weights", "weight", name, table.concat(rest) .. spell_each("add", { options.add }), shape)
end

-- In the order of the declarations, without those that are nil or false. Each is taken out of `values`.
local function spell_declared(declarations, values, form)
    local words = {}
    for _, declared in ipairs(declarations) do
        local value = values[declared.name]
        words[#words + 1] = value and form:format(declared.name, type(value) == "number" and spell_number(value) or value) or nil
        values[declared.name] = nil
    end
    return table.concat(words)
end

local function check_none_left(op, what, values)
    for name in pairs(values) do
        error(("the op %s has no %s '%s'"):format(op.name, what, name), 0)
    end
end

---@param part "body"|"head"|"greedy"|"sample"|"advance"
---@param label string for lists and reports
---@param name string of the op
---@param keys table<string, string|integer|false> those that its operands do not give
---@param arguments table<string, string|number|false> the operands' tensors, the scalars, and `context = "context"` if it has one
function Program:op(part, label, name, keys, arguments)
    local op, keys_left, arguments_left = catalogue.op(name), merge(keys), merge(arguments)
    local problem = name .. spell_declared(op.keys, keys_left, " %s=%s")
    local passed = spell_declared(util.extend(util.extend({ { name = "context" } }, op.operands), op.scalars), arguments_left, "; %s %s")
    check_none_left(op, "key", keys_left)
    check_none_left(op, "operand or scalar", arguments_left)
    table.insert(self.lines.ops, ("op %s; part %s%s"):format(problem, part, passed))
    table.insert(self.labels, label)
end

---@class StepOptions
---@field name string of the architecture
---@field mix string?
---@field stops integer[] the tokens that end a text
---@field batches integer[]
---@field contexts integer[] may be empty

---@class Step
---@field program string
---@field labels string[] of its ops
---@field notes string[]

---@param model {vocabulary: integer, positions: integer}
---@param settings Settings
---@param options StepOptions
---@param notes string[]
---@return Step
function Program:finish(model, settings, options, notes)
    local contexts = #options.contexts > 0 and options.contexts or { math.min(USUAL_CONTEXT, model.positions) }
    local stops, longest = {}, math.max(table.unpack(contexts))
    if longest > model.positions then
        self.refuse(("a context of %d is above the model's limit of %d positions"):format(longest, model.positions))
    end
    for _, id in ipairs(options.stops) do -- a model can never give one outside its vocabulary
        stops[#stops + 1] = id < model.vocabulary and id or nil
    end
    local lines = {
        ("step %s; version %d; vocabulary %d; positions %d"):format(options.name, VERSION, model.vocabulary, model.positions)
            .. spell_each("stop", stops) .. spell_each("batch", options.batches) .. spell_each("context", contexts),
    }
    for path, spelling in pairs(settings.log) do
        lines[#lines + 1] = ("setting %s; %s"):format(path, spelling and "is " .. spelling or "absent")
    end
    for _, section in ipairs({ "weights", "tensors", "ops" }) do
        util.extend(lines, self.lines[section])
    end
    return { program = table.concat(lines, "\n") .. "\n", labels = self.labels, notes = notes }
end

return Program
