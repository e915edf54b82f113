-- Checks the fields of a format that take one of a few values. Kernel text would take a misspelt one for another.
local CHOICES = {
    codes = { "unsigned", "signed", "fraction", "e2m1", "e4m3", "bf16" },
    scale_type = { "f16", "bf16", "e8m0", "e4m3", "f32" },
    order = { "pairs", "quads" },
}

local function is_one_of(choices, value)
    for _, choice in ipairs(choices) do
        if choice == value then
            return true
        end
    end
    return false
end

---@param format table
return function(format)
    for field, choices in pairs(CHOICES) do
        if format[field] and not is_one_of(choices, format[field]) then
            error(("formats/%s.lua: %s is '%s', but must be one of %s"):format(
                format.name, field, format[field], table.concat(choices, ", ")), 0)
        end
    end
    if format.order and format.built_in then -- built-in formats share kernels, which know one order
        error(("formats/%s.lua: a format with an order must have built_in = false"):format(format.name), 0)
    end
end
