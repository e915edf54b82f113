-- Spells an op's declarations as the text that packs carry and the runtime reads. docs/ops.md describes them, and
-- docs/pack.md the text. The runtime's reader judges what the text means; this only refuses what it could not spell.
local aliases = require("core.aliases")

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

-- How each field of a declaration is spelt. A field that only the templates read is not spelt at all.
local function bare(_, value) return { value } end
local function named(field, value) return { field .. " " .. value } end
local function flag(field, value) return { value and field or nil } end
local function unspelt() return {} end
local function joined(field, list) return named(field, table.concat(list, ", ")) end
local function each(word)
    return function(_, list)
        local fields = {}
        for i, value in ipairs(list) do
            fields[i] = word .. " " .. value
        end
        return fields
    end
end

-- The lists of an op, in the order of the text. Each has the word that starts its lines, the field that follows that
-- word, and its other fields.
local LISTS = {
    { "keys", "key", "name", { { "kind", bare }, { "one_of", joined }, { "default", named }, { "follows", named } } },
    { "sizes", "size", "name", { { "example", named } } },
    { "scalars", "scalar", "name", { { "type", bare }, { "default", named }, { "least", named }, { "most", named } } },
    { "operands", "operand", "name", {
        { "access", bare }, { "type", named }, { "shape", each("dim") }, { "layout", bare }, { "when", named },
        { "optional", flag }, { "otherwise", named }, { "early", flag }, { "may_be", each("may_be") },
        { "tolerance", unspelt }, { "as_bytes", unspelt }, { "repacked", unspelt },
    } },
    { "derived", "let", "name", { { "is", named }, { "c_type", unspelt }, { "constant", unspelt } } },
    { "requires", "require", "holds", { { "unsupported", flag }, { "message", function(_, text) return { "say " .. text } end } } },
}

local function spell_line(op, word, head, spellers, declaration)
    local function refuse(reason)
        error(("ops/%s.lua: %s %s: %s"):format(op.name, word, declaration[head] or "", reason), 0)
    end
    local fields, known = { word .. " " .. (declaration[head] or refuse(("it has no '%s'"):format(head))) }, { [head] = true }
    for _, speller in ipairs(spellers) do
        local field, spell = table.unpack(speller)
        known[field] = true
        for _, text in ipairs(declaration[field] ~= nil and spell(field, declaration[field]) or {}) do
            fields[#fields + 1] = text
        end
    end
    for field in pairs(declaration) do
        if not known[field] then
            refuse(("'%s' is not one of its fields"):format(field))
        end
    end
    for _, text in ipairs(fields) do
        if text:find("\n") or text:find(";") and not text:find("^say ") then
            refuse(("'%s' has a line break or a semicolon"):format(text))
        end
    end
    return table.concat(fields, "; ")
end

-- A misspelt word would only ever compare unequal.
local function check_words(op, text)
    for _, key in ipairs(op.keys) do
        local choices = key.one_of and " " .. table.concat(key.one_of, " ") .. " "
        for word in (choices and text or ""):gmatch("%f[%w_]" .. key.name .. " *[!=]= *'([%w_]*)'") do
            if not choices:find(" " .. word .. " ", 1, true) then
                error(("ops/%s.lua: '%s' is not a value of %s"):format(op.name, word, key.name), 0)
            end
        end
    end
end

local function spell_head(op)
    local head = { name = op.name, most_batch = op.most_batch or nil, skip = op.skip or nil, summary = op.summary }
    head.kernels_agree, head.recorded = op.kernels_agree, op.recorded
    for former, family in pairs(aliases.families) do
        head.formerly = family == op.name and former or head.formerly
    end
    return spell_line(op, "op", "name", {
        { "kernels_agree", flag }, { "recorded", flag }, { "most_batch", named }, { "skip", named }, { "formerly", named },
        { "summary", function(_, text) return { "say " .. text } end },
    }, head)
end

---@param op table
---@return string
function schema.spell(op)
    local lines = { spell_head(op) }
    for _, list in ipairs(LISTS) do
        for _, declaration in ipairs(op[list[1]]) do
            local default = declaration.kind == "flag" and { default = 0 } or {}
            lines[#lines + 1] = spell_line(op, list[2], list[3], list[4], merge(default, declaration))
        end
    end
    local text = table.concat(lines, "\n") .. "\n"
    check_words(op, text)
    return text
end

return schema
