-- A config's list of modules, such as those that stay dense. An entry names whole parts of a module's name and may have a * in
-- it, or is a regular expression after "re:".
local util = require("core.util")

local MOST_ENTRIES = 4096
local MOST_CHOICES = 256 -- of one expression

-- A model that also sees keeps its decoder under one of the last two.
local PREFIXES = { "model.", "language_model.model.", "model.language_model." }

local ESCAPES = { d = "%d", w = "[%w_]", ["."] = "%.", _ = "_", ["-"] = "%-" }

-- Lua's patterns have no alternatives, so "a(b|c)" becomes "ab" and "ac". Gives nothing for a group that is repeated.
local function spell_choices(expression, choices)
    local before, inner, after = expression:match("^(.-)%(([^()]*)%)(.*)$")
    if not inner and expression:find("|", 1, true) then
        before, inner, after = "", expression, ""
    elseif not inner then
        choices[#choices + 1] = expression
        return #choices <= MOST_CHOICES and choices or nil
    end
    for choice in (inner:gsub("^%?:", "") .. "|"):gmatch("(.-)|") do
        if after:find("^[*+?{]") or not spell_choices(before .. choice .. after, choices) then
            return nil
        end
    end
    return choices
end

-- The Lua pattern that matches as Python's re.match does, or nothing if the expression has more than the usual syntax.
local function translate(expression)
    local rest, pattern = expression:gsub("^%^", ""), "^"
    while rest ~= "" and rest ~= "$" do
        local atom = rest:match("^\\.") or rest:match("^%[%^?[%w_.-]+%]") or rest:match("^[%w_.]")
        local spelt = atom and (atom:sub(1, 1) ~= "\\" and atom or ESCAPES[atom:sub(2)])
        if not spelt then
            return nil
        end
        local repeats = rest:match("^[*+?]?", #atom + 1)
        pattern, rest = pattern .. spelt .. repeats, rest:sub(#atom + #repeats + 1)
    end
    return pattern .. rest
end

local function patterns_of(expression)
    local patterns = spell_choices(expression, {})
    for i = 1, patterns and #patterns or 0 do
        patterns[i] = translate(patterns[i])
        if not patterns[i] then
            return nil
        end
    end
    return patterns
end

local function spellings(module)
    local names, in_layer = { module }, module:match("layers%.%d.*")
    for i, prefix in ipairs(PREFIXES) do
        names[i + 1] = in_layer and prefix .. in_layer or "language_model." .. module
    end
    return names
end

local function has_parts(exact, dotted)
    for first in dotted:gmatch("()%.") do
        for last in dotted:gmatch("()%.", first + 1) do
            if exact[dotted:sub(first + 1, last - 1)] then
                return true
            end
        end
    end
end

local function matches(patterns, name)
    for _, pattern in ipairs(patterns) do
        if name:find(pattern) then
            return true
        end
    end
end

---@param settings Settings
---@param key string of the list, which may be absent
---@return fun(module: string): boolean is_listed
return function(settings, key)
    local entries, exact, globs, expressions = settings:value(key) or {}, {}, {}, {}
    if type(entries) ~= "table" or #entries > MOST_ENTRIES or #entries == 0 and settings:object(key) then
        settings:refuse(key, "must be a list of at most %d names", MOST_ENTRIES)
    end
    for _, entry in ipairs(entries) do
        if type(entry) ~= "string" then
            settings:refuse(key, "must list names in quotes")
        elseif entry:sub(1, 3) == "re:" then
            util.extend(expressions, patterns_of(entry:sub(4)) or settings:refuse(key,
                "has '%s', which is beyond the expressions that are understood; name the model's safetensors files instead",
                entry:match("^[^%c]*"):sub(1, 80)))
        elseif entry:find("*", 1, true) then
            globs[#globs + 1] = "%." .. entry:gsub("[^%w*]", "%%%0"):gsub("%*+", ".*") .. "%."
        else
            exact[entry] = true
        end
    end
    return function(module)
        for _, name in ipairs(spellings(module)) do
            if has_parts(exact, "." .. name .. ".") or matches(globs, "." .. name .. ".") or matches(expressions, name) then
                return true
            end
        end
        return false
    end
end
