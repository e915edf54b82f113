-- The patterns that general kernels of `linear` are made for.
local catalogue = require("core.catalogue")
local repack = require("pieces.quant.repack")

local function pattern(format, dtype, layout, fusion)
    return ("linear n=* k=* batch=* dtype=%s weights=%s bias=* residual=* launch=*%s%s layout=%s norm=%s glu=%s"):format(
        dtype, format.name, dtype == "f32" and "" or " out=*", format.scaled and " scales=*" or "", layout, fusion, fusion)
end

---Every pairing of a format and a layout with one of `dtypes`.
---`bare` is the pattern with no norm and no gate. Being ready for those costs a short kernel about a microsecond.
---@param dtypes string[]
---@return {pattern: string, bare: string, format: table, dtype: string, repacked: boolean}[]
return function(dtypes)
    local list = {}
    for _, format in ipairs(catalogue.formats()) do
        for _, dtype in ipairs(dtypes) do
            for _, layout in ipairs(repack.applies(format) and { "native", "repacked" } or { "native" }) do
                if format.codes or format.name == dtype then
                    list[#list + 1] = {
                        pattern = pattern(format, dtype, layout, "*"), bare = pattern(format, dtype, layout, "none"),
                        format = format, dtype = dtype, repacked = layout == "repacked",
                    }
                end
            end
        end
    end
    return list
end
