-- Spells an op's declarations as the text that packs carry and the runtime reads. docs/ops.md describes them, and
-- docs/pack.md the text. The runtime's reader judges what the text means; this refuses declarations of the wrong form.
local aliases = require("core.aliases")
local defaults = require("core.op").defaults
local util = require("core.util")

local schema = {}

---The key that most ops have for their rows. A plan takes any batch, and has kernels that were tuned for some.
schema.BATCH = { name = "batch", kind = "tuned", default = 1 }

---The key of an op whose kernels may start before the one ahead of them has ended.
schema.LAUNCH = { name = "launch", one_of = { "plain", "chained" }, default = "plain" }

---An expression that holds if the key names bf16, f16 or f32.
---@param key string
---@return string
function schema.is_float(key)
    return (("(KEY == 'bf16' || KEY == 'f16' || KEY == 'f32')"):gsub("KEY", key))
end

---The requirement that the key names bf16, f16 or f32.
---@param key string
---@return table
function schema.require_float(key)
    return { holds = schema.is_float(key), message = ("%s={%s} is not bf16, f16 or f32"):format(key, key) }
end

local function is_text(value)
    return type(value) == "string" or type(value) == "number"
end

local function is_table(value)
    return type(value) == "table"
end

-- A misspelt variable leaves a nil in a list, at which ipairs would stop.
local function is_list_of(is_element, list)
    local sound, count = is_table(list), 0
    for _ in pairs(sound and list or {}) do
        count = count + 1
        sound = sound and is_element(list[count])
    end
    return sound
end

-- How each field of a declaration is spelt, or else nil and what it must be. One that only the templates read is not spelt at all.
local function unspelt() return {} end
local function flag(field, value) return { value and field or nil } end
local function named(field, value) return is_text(value) and { field .. " " .. value } or nil, "a string or a number" end
local function said(_, text) return named("say", text) end

local function word_from(...)
    local words = { ... }
    return function(_, value)
        for _, word in ipairs(words) do
            if word == value then
                return { word }
            end
        end
        return nil, "one of " .. table.concat(words, ", ")
    end
end

local function each(prefix)
    return function(_, list)
        if not is_list_of(is_text, list) then
            return nil, "a list of strings"
        end
        local fields = {}
        for i, value in ipairs(list) do
            fields[i] = prefix .. value
        end
        return fields
    end
end

-- Expressions and kernels see only the first eight bytes of a word.
local function choices(field, list)
    local words, wanted = each("")(field, list)
    local seen = {}
    for _, word in ipairs(words or {}) do
        if seen[word:sub(1, 8)] or not word:find("^[%l%d_]+$") then
            return nil, "lower-case words that differ in their first eight characters"
        end
        seen[word:sub(1, 8)] = true
    end
    return words and named(field, table.concat(words, ", ")), wanted
end

-- A problem's text takes m for the batch. The others are fields that a problem, a job or a template has already.
local RESERVED = " m op text general problem target label prepare util "

local function key_fault(key)
    if (key.kind == nil) == (key.one_of == nil) then
        return "it must have either 'kind' or 'one_of'"
    elseif RESERVED:find(" " .. key.name .. " ", 1, true) then
        return "the name is reserved; choose another"
    end
    return key.name == "launch" and table.concat(key.one_of or {}, " ") ~= "plain chained" and "it must be schema.LAUNCH"
end

local function scalar_fault(scalar)
    local default = tonumber(scalar.default)
    if default and (default < (tonumber(scalar.least) or default) or default > (tonumber(scalar.most) or default)) then
        return "its default is not between 'least' and 'most'"
    end
    return default and scalar.type == "integer" and default % 1 ~= 0 and "its default is not a whole number"
end

-- A line starts with `word`, which the field `head` follows.
local HEAD = {
    word = "op", head = "name",
    fields = {
        { "kernels_agree", flag }, { "waits_first", flag },
        { "recorded", flag }, { "most_batch", named }, { "skip", named }, { "formerly", named },
        { "summary", said },
    },
}

-- The lists of an op, in the order of the text.
local LISTS = {
    {
        name = "keys", word = "key", head = "name", fault = key_fault,
        fields = {
            { "kind", word_from("dimension", "tuned", "flag", "format") }, { "one_of", choices }, { "default", named },
            { "follows", named },
        },
    },
    { name = "sizes", word = "size", head = "name", fields = { { "example", named }, { "default", named } } },
    {
        name = "scalars", word = "scalar", head = "name", fault = scalar_fault,
        fields = {
            { "type", word_from("f32", "integer"), required = true }, { "default", named }, { "least", named }, { "most", named },
        },
    },
    {
        name = "operands", word = "operand", head = "name",
        fields = {
            { "access", word_from("read", "write", "update", "scratch", "zeroed"), required = true },
            { "type", named, required = true }, { "shape", each("dim "), required = true },
            { "layout", word_from("rows", "dense", "strided") }, { "when", named }, { "optional", flag }, { "otherwise", named },
            { "early", flag }, { "may_be", each("may_be ") },
            { "tolerance", unspelt }, { "as_bytes", unspelt }, { "repacked", unspelt }, { "sparse", unspelt }, { "repeats_rows", unspelt },
        },
    },
    {
        name = "derived", word = "let", head = "name",
        fields = { { "is", named, required = true }, { "c_type", unspelt }, { "constant", unspelt } },
    },
    { name = "requires", word = "require", head = "holds", fields = { { "unsupported", flag }, { "message", said } } },
}

local function refuse(op, reason, ...)
    error(("ops/%s.lua: " .. reason):format(op.name, ...), 0)
end

local function check_fields(op, where, declaration, names)
    local known = {}
    for _, name in ipairs(names) do
        known[name] = true
    end
    for field in pairs(declaration) do
        if not known[field] then
            refuse(op, "%s: '%s' is not one of its fields, which are %s", where, field, table.concat(names, ", "))
        end
    end
end

local function spell_line(op, line, declaration)
    if not is_text(declaration[line.head]) then
        refuse(op, "one of its %s has no '%s'", line.name, line.head)
    end
    local where = line.word .. " " .. declaration[line.head]
    local texts, names = { where }, { line.head }
    for i, field in ipairs(line.fields) do
        names[i + 1] = field[1]
    end
    check_fields(op, where, declaration, names)
    for _, field in ipairs(line.fields) do
        local name, spell = table.unpack(field)
        if declaration[name] ~= nil or field.required then
            local spelt, wanted = spell(name, declaration[name])
            util.extend(texts, spelt or refuse(op, "%s: '%s' must be %s", where, name, wanted))
        end
    end
    local fault = line.fault and line.fault(declaration)
    if fault then
        refuse(op, "%s: %s", where, fault)
    end
    for _, text in ipairs(texts) do
        if text:find("\n") or text:find(";") and not text:find("^say ") then
            refuse(op, "%s: '%s' has a line break or a semicolon", where, text)
        end
    end
    return table.concat(texts, "; ")
end

-- A misspelt word would only ever compare unequal.
local function check_words(op, text)
    for _, key in ipairs(op.keys) do
        local words = key.one_of and " " .. table.concat(key.one_of, " ") .. " "
        for word in (words and text or ""):gmatch("%f[%w_]" .. key.name .. " *[!=]= *'([%w_]*)'") do
            if not words:find(" " .. word .. " ", 1, true) then
                refuse(op, "'%s' is not a value of %s", word, key.name)
            end
        end
    end
end

local function spell_head(op)
    local head = { name = op.name, most_batch = op.most_batch or nil, skip = op.skip or nil, summary = op.summary }
    head.kernels_agree, head.waits_first, head.recorded = op.kernels_agree, op.waits_first, op.recorded
    for former, family in pairs(aliases.families) do
        head.formerly = family == op.name and former or head.formerly
    end
    return spell_line(op, HEAD, head)
end

local function check_module(op)
    local names = { "name", "summary" }
    for name in pairs(defaults({})) do
        names[#names + 1] = name
    end
    check_fields(op, "the module", op, names)
    for _, list in ipairs(LISTS) do
        if not is_list_of(is_table, op[list.name]) then
            refuse(op, "'%s' must be a list of tables, with no nil among them", list.name)
        end
    end
    if op.independent and type(op.independent) ~= "function" and not (is_table(op.independent) and op.independent.key) then
        refuse(op, [['independent' must be like { key = "batch" }]])
    end
end

---@param op table
---@return string
function schema.spell(op)
    check_module(op)
    local lines = { spell_head(op) }
    for _, list in ipairs(LISTS) do
        for _, declaration in ipairs(op[list.name]) do
            local default = declaration.kind == "flag" and { default = 0 } or {}
            lines[#lines + 1] = spell_line(op, list, merge(default, declaration))
        end
    end
    local text = table.concat(lines, "\n") .. "\n"
    check_words(op, text)
    return text
end

return schema
