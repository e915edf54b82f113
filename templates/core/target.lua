-- From a name or an architecture to the description of a GPU.
local catalogue = require("core.catalogue")
local needs = require("core.needs")
local util = require("core.util")

local target = {}

local function nvidia_version(arch)
    return tonumber(arch:match("^sm_(%d+)$") or arch:match("^compute_(%d+)$") or "")
end

-- An NVIDIA architecture that has no description of its own has all the features of the one before it.
local function latest_before(version)
    local best
    for _, candidate in ipairs(catalogue.targets()) do
        local its = nvidia_version(candidate.arch)
        if its and its <= version and (not best or its > nvidia_version(best.arch)) then
            best = candidate
        end
    end
    return best
end

local function search(name)
    for _, field in ipairs({ "name", "arch" }) do
        for _, candidate in ipairs(catalogue.targets()) do
            if candidate[field] == name then
                return merge(candidate)
            end
        end
    end
    local version = nvidia_version(name)
    local older = version and latest_before(version)
    -- No NVIDIA GPU with these features has a smaller SM than this. PTX may meet sm_120, whose TMA wants other code.
    return older and merge(older, {
        name = name, arch = name, device = name, threads_per_sm = 1536, shared_bytes_per_sm = 100 << 10,
        shared_bytes_per_block = 99 << 10, tma_by_default = not name:match("^compute_"),
    })
end

---@param name string a description's name, such as "h100", or an architecture
---@return table? target
---@return string? reason
function target.find(name)
    local found = search(name:lower())
    if found then
        return found
    end
    local known = {}
    for i, candidate in ipairs(catalogue.targets()) do
        known[i] = candidate.name == candidate.arch and candidate.name
            or ("%s (%s)"):format(candidate.arch, candidate.name)
    end
    return nil, ("'%s' is not a known architecture or GPU; there are %s, and any NVIDIA one from sm_80 up"):format(
        name, table.concat(known, ", "))
end

---The whole description behind the few fields that the host keeps, with those laid over it.
---@param brief table
---@return table
function target.complete(brief)
    local whole = merge(assert(target.find(brief.name)), brief)
    whole.has = {}
    for _, feature in ipairs(needs.FEATURES) do
        whole.has[feature] = false
    end
    for _, feature in ipairs(whole.features) do
        whole.has[feature] = not needs.left_out[feature]
    end
    -- Only sm_90's own machine code can hold wgmma, so no description lists it.
    whole.has.wgmma = (whole.stands_for or whole.arch) == "sm_90" and whole.has.bulk_copy and not needs.left_out.wgmma
    -- On sm_120, a TMA copy that might go to another block compiles to a subroutine call, and not to one instruction.
    whole.has.multicast = whole.has.bulk_copy and not whole.arch:match("_12%d$")
    util.strict(whole.has)
    return util.strict(whole)
end

return target
