-- Typed reading of a config.json, or of a GGUF file's metadata. Whatever is read is logged, so that a step program can say
-- which settings it was made for.
local MOST_SIZE = 1 << 30

---@class ModelFile What the tool knows of a model.
---@field kind "gguf"|"safetensors"|"config"
---@field tensors table<string, {type: string, shape: integer[]}> empty for a config alone
---@field keys string[] of the settings, at their top level
---@field null userdata the value of JSON's null
---@field setting fun(path: string): any, string? the value and its spelling in a program, or nothing if there is none
---@field refuse fun(message: string) ends the reading, with this message for the user

---@class Settings
---@field file ModelFile
---@field prefix string of the keys, in messages
---@field log table<string, string|false> each path that was read, with its spelling
---@field package get fun(key: string): any
---@field package keys string[]
---@field package seen table<string, boolean>
---@field package other_names table<string, string>
local Settings = {}
Settings.__index = Settings

local function view(parent, prefix, get, keys)
    return setmetatable({
        file = parent.file, log = parent.log, other_names = parent.other_names, prefix = prefix, get = get, keys = keys, seen = {},
    }, Settings)
end

---@param file ModelFile
---@param other_names table<string, string> for some keys, a second name that counts if the first is absent or null
---@return Settings
function Settings.open(file, other_names)
    return Settings.under({ file = file, log = {}, other_names = other_names }, "")
end

---The settings whose paths start with `prefix`, such as "text_config.".
---@param prefix string
---@return Settings
function Settings:under(prefix)
    local keys = {}
    for _, key in ipairs(self.file.keys) do
        keys[#keys + 1] = key:sub(1, #prefix) == prefix and key:sub(#prefix + 1) or nil
    end
    return view(self, prefix, function(key)
        local value, spelling = self.file.setting(prefix .. key)
        self.log[prefix .. key] = spelling or false
        return value
    end, keys)
end

---@param key string
---@param cause string a format for the other arguments, which continues a sentence that starts with the key
function Settings:refuse(key, cause, ...)
    self.file.refuse(("%s%s %s"):format(self.prefix, key, cause:format(...)))
end

---@param key string
---@return any value nil if it is absent, and `file.null` if it is null
function Settings:raw(key)
    local value, other = self.get(key), self.other_names[key]
    self.seen[key] = true
    if other and (value == nil or value == self.file.null) and self.get(other) ~= nil then
        return self.get(other)
    end
    return value
end

---@param key string
---@return any value nil if it is absent or null
function Settings:value(key)
    local value = self:raw(key)
    if value ~= self.file.null then
        return value
    end
end

---@param key string
---@param default integer? if it is absent; without one the key is required
---@return integer count from 0
function Settings:count(key, default)
    local value = self:raw(key)
    if value == nil then
        return default or self:refuse(key, "is missing")
    end
    local whole = type(value) == "number" and math.tointeger(value)
    return whole and whole >= 0 and whole <= MOST_SIZE and whole or self:refuse(key, "must be a whole number up to 2^30, without quotes")
end

---@param key string
---@param default integer?
---@return integer size from 1
function Settings:size(key, default)
    local size = self:count(key, default)
    return size > 0 and size or self:refuse(key, "must be at least 1")
end

---@param key string
---@param default integer? if it is absent
---@return integer? size nil if it is null, or absent with no default
function Settings:size_or_none(key, default)
    local value = self:raw(key)
    return value ~= self.file.null and (value ~= nil or default) and self:size(key, default) or nil
end

---@param key string
---@param default number? if it is absent
---@return number? number one that an f32 can hold, and not below 0; nil if it is null, or absent with no default
function Settings:number_or_none(key, default)
    local value = self:raw(key)
    if value == nil or value == self.file.null then
        return value == nil and default or nil
    end
    return type(value) == "number" and value >= 0 and value < 3e38 and value or self:refuse(key, "must be a number from 0, without quotes")
end

---@param key string
---@param default number? if it is absent or null; without one the key is required
---@return number number above 0
function Settings:positive(key, default)
    local value = self:number_or_none(key) or default or self:refuse(key, "is missing")
    return value > 1e-30 and value or self:refuse(key, "must be above 0")
end

---@param key string
---@param count integer
---@return number[] numbers so many, each above 0
function Settings:positives(key, count)
    local list = self:value(key)
    local sound = type(list) == "table" and #list == count
    for _, value in ipairs(sound and list or {}) do
        sound = sound and type(value) == "number" and value > 1e-30 and value < 3e38
    end
    return sound and list or self:refuse(key, "must list %d numbers above 0", count)
end

---@param key string
---@param default boolean? if it is absent
---@return boolean
function Settings:flag(key, default)
    local value = self:raw(key)
    if value ~= nil and value ~= self.file.null and type(value) ~= "boolean" then
        self:refuse(key, "must be true or false")
    end
    return value == true or value == nil and default or false
end

---@param key string
---@return string? text nil if it is absent or null
function Settings:text(key)
    local value = self:value(key)
    if value ~= nil and type(value) ~= "string" then
        self:refuse(key, "must be text in quotes")
    end
    return value
end

---@param key string
---@return Settings? inner nil if it is absent, null or empty
function Settings:object(key)
    local value, keys = self:value(key), {}
    if value ~= nil and (type(value) ~= "table" or #value > 0) then
        self:refuse(key, "must be an object")
    end
    for inner in pairs(value or {}) do
        keys[#keys + 1] = inner
    end
    return #keys > 0 and view(self, self.prefix .. key .. ".", function(inner) return value[inner] end, keys) or nil
end

---For a tensor that a file need not have. If it lacks it, the program will refuse a file that has it.
---@param name string
---@return boolean
function Settings:has_tensor(name)
    if self.file.kind ~= "config" and not self.file.tensors[name] then
        self.log[name] = false
    end
    return self.file.tensors[name] ~= nil
end

---Refuses a setting, unless it is absent or has the one value that changes nothing.
---@param key string
---@param neutral any
---@param what string that it would ask for
function Settings:allow_only(key, neutral, what)
    local value = self:value(key)
    if value ~= nil and value ~= neutral then
        self:refuse(key, "asks for %s, which a step does not do", what)
    end
end

---Refuses the first key that nothing has read, since it may change what the model computes.
---@param harmless string[] keys that do not
function Settings:refuse_unread(harmless)
    for _, key in ipairs(harmless) do
        self.seen[key] = true
    end
    for _, key in ipairs(self.keys) do
        if not self.seen[key] and self:value(key) ~= nil then
            self:refuse(key:sub(1, 80), "is a setting that a step of this architecture does not know")
        end
    end
end

return Settings
