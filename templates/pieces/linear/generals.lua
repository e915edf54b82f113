-- The patterns that general kernels of `linear` are made for.
local catalogue = require("core.catalogue")
local repack = require("pieces.quant.repack")

local RESCALED = require("pieces.linear.rescaled")

local COMMON = { q4_k = true, q6_k = true } -- the formats of a Q4_K_M file

local function pattern(format, dtype, layout, fusions)
    local takes_scales = format.scaled or format.name == RESCALED
    return ("linear n=* k=* batch=* dtype=%s weights=%s bias=* residual=* launch=*%s%s layout=%s %s"):format(
        dtype, format.name, dtype == "f32" and "" or " out=*", takes_scales and " scales=*" or "", layout, fusions)
end

local function goes_with(format, dtype)
    return format.name == dtype or format.codes and (not format.lossless or dtype == "bf16")
end

---@class GeneralKind
---@field pattern string with any fusions
---@field bare string with no norm and no gate. Being ready for those costs a short kernel about a microsecond
---@field with fun(fusions: string): string with these values of norm, glu and rounding
---@field format table
---@field dtype string
---@field repacked boolean
---@field is_common boolean whether the library also gets the kernels that only make a model's layers faster

---Every pairing of a format and a layout with one of `dtypes`.
---@param dtypes string[]
---@return GeneralKind[]
return function(dtypes)
    local list = {}
    for _, format in ipairs(catalogue.formats()) do
        for _, dtype in ipairs(dtypes) do
            for _, layout in ipairs(repack.applies(format) and { "native", "repacked" } or { "native" }) do
                if goes_with(format, dtype) then
                    list[#list + 1] = {
                        pattern = pattern(format, dtype, layout, "norm=* glu=* rounding=*"),
                        bare = pattern(format, dtype, layout, "norm=none glu=none rounding=*"),
                        with = function(fusions) return pattern(format, dtype, layout, fusions) end,
                        format = format, dtype = dtype, repacked = layout == "repacked",
                        is_common = dtype == "bf16" and COMMON[format.name] or false,
                    }
                end
            end
        end
    end
    return list
end
