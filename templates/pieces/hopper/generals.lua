-- The general kernels of the families wgmma and tma.
local dequantise = require("pieces.hopper.dequantise")
local generals = require("pieces.linear.generals")

-- By how many outputs for each SM a layer has at most: rows, k_blocks and row_blocks.
local CUTS = { { 16, 64, 4, 1 }, { 32, 64, 2, 1 }, { 64, 64, 1, 2 }, { false, 128, 1, 2 } }

---@param target table
---@return table[]
return function(target)
    local list = {}
    local resident = target.shared_bytes_per_sm >= 200 << 10 and 2 or 1
    local function add(kind, when, parameters)
        parameters = merge({ k_groups = 1, row_blocks = 1, batch_blocks = 1, resident = resident, early = 0, prefetch = 0 }, parameters)
        table.insert(list, { pattern = kind.bare:gsub(" out=%*", ""), priority = 15, when = when, parameters = parameters })
    end
    for _, kind in ipairs(generals({ "bf16", "f16" })) do
        if not kind.format.codes then
            -- Splitting so short a k would cost more than it gains.
            add(kind, { { "batch", least = 17 }, { "k", most = 1024 }, { "n", most = 32 * target.sm_count } },
                { batch = 64, rows = 32, k_blocks = 1, slices = 2 })
        end
        for _, cut in ipairs(kind.format.codes and {} or CUTS) do
            local most, rows, k_blocks, row_blocks = table.unpack(cut)
            add(kind, { { "batch", least = 17 }, most and { "n", most = most * target.sm_count } or nil },
                { batch = 64, rows = rows, k_blocks = k_blocks, row_blocks = row_blocks, slices = 128 // rows })
        end
        if kind.repacked and dequantise.takes(kind.format, kind.dtype) then
            add(kind, { { "batch", least = 9 } }, { batch = 32, rows = 64, k_blocks = 2, slices = 4 })
        end
    end
    return list
end
