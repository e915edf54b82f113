-- What a family's `needs` may say, and whether a target and a problem meet it.
local needs = {}

---What a GPU may have. `tensor_cores` are those for 16-bit types, and `bulk_copy` is NVIDIA's TMA.
needs.FEATURES = {
    "graphs", "tensor_cores", "int8_tensor_cores", "fp8_tensor_cores", "fp4_tensor_cores", "fp8_convert",
    "async_copy", "bulk_copy", "clusters", "dependent_launch",
}

---The families and features that the user has left out with `--without`.
---@type table<string, boolean>
needs.left_out = {}

local TYPES = {
    vendor = "string", least_arch = "string", most_arch = "string", features = "table", dtypes = "table",
    formats = "table", n_multiple = "number", k_multiple = "number", most_batch = "number", wgmma = "boolean",
}

local function contains(list, wanted)
    for _, item in ipairs(list) do
        if item == wanted then
            return true
        end
    end
    return false
end

-- The vendor, and a number that grows with each of its architectures.
local function generation(arch)
    local nvidia, amd = arch:match("^sm_(%d+)$") or arch:match("^compute_(%d+)$"), arch:match("^gfx(%x+)$")
    return nvidia and "nvidia" or amd and "amd", nvidia and tonumber(nvidia) or amd and tonumber(amd, 16)
end

---@param where string a file
---@param features string[]
function needs.check_features(where, features)
    for _, feature in ipairs(features) do
        if not contains(needs.FEATURES, feature) then
            error(("%s: '%s' is not a feature; there are %s"):format(where, feature, table.concat(needs.FEATURES, ", ")), 0)
        end
    end
end

---A misspelt need would hold nothing back, so it is an error.
---@param family table
function needs.check(family)
    local where = ("families/%s.lua"):format(family.name)
    for name, value in pairs(family.needs) do
        if type(value) ~= TYPES[name] then
            error(("%s: needs.%s %s"):format(where, name, TYPES[name] and "must be a " .. TYPES[name] or "is not known"), 0)
        elseif name:match("_arch$") and not generation(value) or name == "vendor" and value ~= "nvidia" and value ~= "amd"
            or type(value) == "number" and (math.type(value) ~= "integer" or value < 1) then
            error(("%s: needs.%s cannot be %s"):format(where, name, value), 0)
        end
    end
    needs.check_features(where, family.needs.features or {})
end

local function beyond(arch, bound, direction)
    local vendor, number = generation(arch)
    local bound_vendor, bound_number = generation(bound)
    return vendor ~= bound_vendor or direction * (number - bound_number) > 0
end

local function unmet_by_target(wanted, target)
    local arch = target.stands_for or target.arch
    if wanted.vendor and wanted.vendor ~= target.vendor then
        return ("it needs a GPU from %s"):format(wanted.vendor)
    elseif wanted.least_arch and beyond(arch, wanted.least_arch, -1) then
        return ("it needs %s or later"):format(wanted.least_arch)
    elseif wanted.most_arch and beyond(arch, wanted.most_arch, 1) then
        return ("it needs %s or earlier"):format(wanted.most_arch)
    elseif wanted.wgmma and not target.has.wgmma then
        return "it needs wgmma, which only sm_90's own machine code can hold"
    elseif wanted.wgmma == false and target.has.wgmma then
        return "it is for GPUs without wgmma; see --without"
    end
    for _, feature in ipairs(wanted.features or {}) do
        if needs.left_out[feature] then
            return ("it needs %s, which is left out"):format(feature)
        elseif not target.has[feature] then
            return ("it needs %s, which %s lacks"):format(feature, target.arch)
        end
    end
end

-- A key that the op lacks is nil, and one that is known only at run time false.
local function unmet_by_problem(wanted, problem)
    for key, list in pairs({ dtype = wanted.dtypes, weights = wanted.formats }) do
        if rawget(problem, key) and not contains(list, problem[key]) then
            return ("it needs %s=%s"):format(key, table.concat(list, " or "))
        end
    end
    for key, multiple in pairs({ n = wanted.n_multiple, k = wanted.k_multiple }) do
        if rawget(problem, key) and problem[key] % multiple ~= 0 then
            return ("%s=%d is not a multiple of %d"):format(key, problem[key], multiple)
        end
    end
    if wanted.most_batch and rawget(problem, "batch") and problem.batch > wanted.most_batch then
        return ("it takes a batch of at most %d"):format(wanted.most_batch)
    end
end

---@param family table
---@param target table
---@param problem table? without one, only the target is judged
---@return string? reason
function needs.unmet(family, target, problem)
    if needs.left_out[family.name] then
        return "it is left out"
    end
    return unmet_by_target(family.needs, target) or problem and unmet_by_problem(family.needs, problem)
end

---The needs that a general kernel leaves for the runtime to check.
---@param family table
---@param problem table
---@return table[]
function needs.guards(family, problem)
    local wanted, guards = family.needs, {}
    for key, guard in pairs({
        n = wanted.n_multiple and { "n", multiple = wanted.n_multiple },
        k = wanted.k_multiple and { "k", multiple = wanted.k_multiple },
        batch = wanted.most_batch and { "batch", most = wanted.most_batch },
    }) do
        guards[#guards + 1] = rawget(problem, key) == false and guard or nil
    end
    return guards
end

---@param family table
---@return string
function needs.spell(family)
    local words = {}
    for name, value in pairs(family.needs) do
        words[#words + 1] = ("%s=%s"):format(name, type(value) == "table" and table.concat(value, ",") or value)
    end
    return table.concat(words, " ")
end

return needs
