-- Which format each matrix gets under `--mix`: one for all, or several, as llama.cpp's quantiser chooses them.
local catalogue = require("core.catalogue")

local mix = {}

-- For rows that are no whole number of blocks of 256.
local FALLBACKS = { q2_k = "q4_0", q3_k = "q4_0", iq4_xs = "iq4_nl", q4_k = "q5_0", q5_k = "q5_1", q6_k = "q8_0" }

-- The first and the last eighth of the layers, and every third one between.
local function is_sensitive(layer, layers)
    return layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
end

local HAS_V = { v = true, qkv = true }

local function medium(usual)
    return function(role, layer, model)
        local favoured = (HAS_V[role] or role == "down") and is_sensitive(layer, model.layers)
        return (favoured or role == "head") and "q6_k" or usual
    end
end

-- Where four query heads or more share each value head, that small matrix is worth more bits.
local function shares_values(model)
    return model.heads >= 4 * model.kv_heads
end

-- `choose` gives the formats that differ from the usual one, by role.
local function low(usual, choose)
    return function(role, layer, model)
        return role == "head" and "q6_k" or layer and choose(layer, model)[role] or usual
    end
end

local MIXES = {
    q2_k_s = low("q2_k", function(layer, model)
        return { v = shares_values(model) and "q4_k", down = layer < model.layers // 8 and "q4_k" }
    end),
    q2_k_m = low("q2_k", function(_, model) return { v = shares_values(model) and "q4_k" or "q3_k", o = "q3_k", down = "q3_k" } end),
    q3_k_s = low("q3_k", function() return {} end),
    q3_k_m = low("q3_k", function(layer, model)
        return { v = layer < 2 and "q5_k" or "q4_k", qkv = "q4_k", o = "q4_k", down = layer < model.layers // 16 and "q5_k" or "q4_k" }
    end),
    q3_k_l = low("q3_k", function() return { v = "q5_k", qkv = "q4_k", o = "q5_k", down = "q5_k" } end),
    q4_k_m = medium("q4_k"),
    q5_k_m = medium("q5_k"),
    q4_k_s = function(role, layer, model)
        local favoured = HAS_V[role] and layer < 4 or role == "down" and layer < model.layers // 8
        return role == "head" and "q6_k" or favoured and "q5_k" or "q4_k"
    end,
    q5_k_s = function(role) return role == "head" and "q6_k" or "q5_k" end,
}

local function can_be_made(format)
    return format.lossless or format.source:find(format.name .. "_quantise", 1, true)
end

---The formats whose blocks hold their own scales.
---@return table<string, table>
function mix.formats()
    local formats = {}
    for _, format in ipairs(catalogue.formats()) do
        formats[format.name] = format.codes and not format.scaled and format or nil
    end
    return formats
end

---@param name string
---@param refuse fun(message: string)
---@return fun(role: string, layer: integer?, k: integer, model: Decoder): string format
function mix.find(name, refuse)
    local formats = mix.formats()
    if not (MIXES[name] or formats[name] or name == "bf16" or name == "f16") then
        local names = { "bf16", "f16" }
        for known in pairs(merge(MIXES, formats)) do
            names[#names + 1] = known
        end
        refuse(("--mix %s is not one of %s"):format(name:sub(1, 40), table.concat(names, ", ")))
    end
    local function fits(format, k)
        return formats[format] and k % formats[format].block_elements == 0 and format
    end
    local noted = {}
    return function(role, layer, k, model)
        local wanted = MIXES[name] and MIXES[name](role, layer, model) or name
        local format = fits(wanted, k) or fits(FALLBACKS[wanted], k) or model.dtype
        local note = format ~= wanted and ("rows of %d are not whole blocks of %s, so they are in %s"):format(k, wanted, format)
        if formats[format] and not can_be_made(formats[format]) then
            note = ("%s has no quantiser, so the step can load only weights that are in it already"):format(format)
        end
        if note and not noted[note] then
            noted[note] = true
            table.insert(model.notes, note)
        end
        return format
    end
end

return mix
