-- Runs first. It gives templates their global functions, and takes away whatever could make two runs differ.
local module_set, has_file = ...
local raw_next, raw_setmetatable, raw_require, raw_render = next, setmetatable, require, render
local renamed_files = require("core.aliases").files

local function in_order(a, b)
    if type(a) ~= type(b) then
        return type(a) < type(b)
    end
    return a < b
end

---Visits a table in the order of its keys, which must be numbers or strings.
---@param t table
---@return fun(): any, any
function _G.pairs(t)
    local keys, at = {}, 0
    for key in raw_next, t do
        keys[#keys + 1] = key
    end
    table.sort(keys, in_order)
    return function()
        at = at + 1
        return keys[at], rawget(t, keys[at])
    end
end

---A new table with the fields of all the arguments. Later ones win.
---@param ... table
---@return table
function _G.merge(...)
    local merged = {}
    for i = 1, select("#", ...) do
        for key, value in raw_next, (select(i, ...)) do
            merged[key] = value
        end
    end
    return merged
end

---A finaliser would run at a time of the collector's choosing, and outside the limit on steps.
---@param t table
---@param metatable table?
---@return table
function _G.setmetatable(t, metatable)
    assert(not metatable or rawget(metatable, "__gc") == nil, "templates cannot have finalisers")
    return raw_setmetatable(t, metatable)
end

---The names of the modules in a folder of the templates, in order.
---@param folder string
---@return string[]
function _G.modules(folder)
    local names = {}
    for name in pairs(module_set(folder)) do
        names[#names + 1] = name
    end
    return names
end

---The name under which a file is found today, which differs only if it has been renamed.
---@param file string
---@return string
function _G.locate(file)
    return renamed_files[file] and not has_file(file) and renamed_files[file] or file
end

---@param name string such as "pieces.linear.reader"
---@return any module
function _G.require(name)
    return raw_require(locate(name:gsub("%.", "/") .. ".lua"):sub(1, -#".lua" - 1))
end

---@param file string
---@param variables table
---@return string text
function _G.render(file, variables)
    return raw_render(locate(file), variables)
end

_G.next = nil
for _, name in ipairs({ "random", "randomseed" }) do
    rawset(math, name, nil)
end
rawset(string, "dump", nil)
