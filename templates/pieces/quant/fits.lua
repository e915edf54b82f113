local SOURCE = [[

DEVICE void $name_quantise(const float *values, u8 *block) { $store($type::plain(values), values, block); }

DEVICE void $name_search(const float *values, u8 *block) { $store(search_block<$type>(values), values, block); }
]]

---Both quantisers of a format whose scales are a BlockFit, of pieces/quant/fit.cu.in.
---@param name string of the format
---@param store string the function that writes a block, given the fit and the values
---@param type string of the fit
---@return string
return function(name, store, type)
    return (SOURCE:gsub("%$(%l+)", { name = name, store = store, type = type }))
end
