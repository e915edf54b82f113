-- The general kernels of the families wgmma and tma.
local dequantise = require("pieces.hopper.dequantise")
local generals = require("pieces.linear.generals")

local BARE = "norm=none glu=none rounding=*"
local BARE_ONCE, BARE_STEPWISE = "norm=none glu=none rounding=once", "norm=none glu=none rounding=stepwise"
local NORMED, NORMED_AND_GATED = "norm=* glu=none rounding=stepwise", "norm=* glu=* rounding=stepwise"

-- In each list the first that takes a layer serves it. `most` is how many outputs the layer may have for each SM.
local DENSE_CUTS = {
    { most = 16, rows = 64, k_blocks = 4, row_blocks = 1 },
    { most = 32, rows = 64, k_blocks = 2, row_blocks = 1 },
    { most = 64, rows = 64, k_blocks = 1, row_blocks = 2 },
    { rows = 128, k_blocks = 1, row_blocks = 2 },
}
local DENSE_GATED_CUTS = {
    { most = 32, rows = 64, k_blocks = 1, row_blocks = 2 },
    { rows = 128, k_blocks = 1, row_blocks = 2 },
}
local QUANTISED_CUTS = { { rows = 64, k_blocks = 2 } }
local QUANTISED_STEPWISE_CUTS = { { most = 16, rows = 64, k_blocks = 4, k_groups = 2 }, { rows = 64, k_blocks = 2, k_groups = 2 } }
-- Every block applies the norm to its own x, so tall blocks pay where there are enough of them.
local QUANTISED_NORMED_CUTS = { { most = 64, rows = 64, k_blocks = 1, k_groups = 2, resident = 1 }, { rows = 128, k_blocks = 1 } }
local QUANTISED_GATED_CUTS = { { rows = 128, k_blocks = 1 } }

local function add(list, target, kind, rule, cuts)
    local quantised = kind.format.codes
    for _, cut in ipairs(cuts) do
        local when = { { "batch", least = rule.least_batch }, table.unpack(rule.when or {}) }
        when[#when + 1] = rule.most_batch and { "batch", most = rule.most_batch }
        when[#when + 1] = cut.most and { "n", most = cut.most * target.sm_count }
        table.insert(list, {
            pattern = kind.with(rule.fusions):gsub(" out=%*", ""), priority = rule.priority or 15, when = when,
            built_in = not quantised or rule.fusions == BARE_ONCE or kind.is_common,
            parameters = {
                batch = rule.most_batch or quantised and 32 or 64, slices = quantised and 4 or math.min(2, 128 // cut.rows),
                rows = cut.rows, k_blocks = cut.k_blocks, row_blocks = target.has.multicast and cut.row_blocks or 1,
                k_groups = target.has.wgmma and cut.k_groups or 1, batch_blocks = 1,
                resident = cut.resident or target.shared_bytes_per_sm >= 200 << 10 and 2 or 1, early = 0, prefetch = 0,
            },
        })
    end
end

local function add_dense(list, target, kind)
    local short = { { "k", most = 1024 } } -- splitting so short a k would cost more than it gains
    local tall = { "n", least = 32 * target.sm_count + 1 }
    -- Above batch 8, the short blocks of mma read too much x for a tall matrix with short rows, and fill the SMs unevenly if
    -- there are just over two for each.
    add(list, target, kind, { fusions = BARE, least_batch = 9, most_batch = 16, when = { tall }, priority = 25 }, { DENSE_CUTS[3] })
    local tall_and_short = { fusions = BARE, least_batch = 9, most_batch = 32, when = { tall, { "k", most = 2048 } }, priority = 25 }
    add(list, target, kind, tall_and_short, { table.unpack(DENSE_CUTS, 3) })
    -- TMA is slow to fill rows beyond the batch with zeros, so batches to 32 have kernels of their own.
    for _, batches in ipairs({ { least_batch = 17, most_batch = 32 }, { least_batch = 17 } }) do
        add(list, target, kind, merge(batches, { fusions = BARE, when = short }), { { most = 32, rows = 32, k_blocks = 1 } })
        add(list, target, kind, merge(batches, { fusions = BARE }), DENSE_CUTS)
    end
    add(list, target, kind, { fusions = NORMED, least_batch = 9 }, DENSE_CUTS)
    add(list, target, kind, { fusions = NORMED_AND_GATED, least_batch = 9 }, DENSE_GATED_CUTS)
end

local function add_quantised(list, target, kind)
    local usual = kind.dtype == "bf16"
    add(list, target, kind, { fusions = BARE_ONCE, least_batch = 9 }, QUANTISED_CUTS)
    add(list, target, kind, { fusions = BARE_STEPWISE, least_batch = 5 }, usual and QUANTISED_STEPWISE_CUTS or QUANTISED_CUTS)
    if usual then
        add(list, target, kind, { fusions = NORMED_AND_GATED, least_batch = 5, most_batch = 8 }, QUANTISED_GATED_CUTS)
        add(list, target, kind, { fusions = NORMED, least_batch = 5 }, QUANTISED_NORMED_CUTS)
        add(list, target, kind, { fusions = NORMED_AND_GATED, least_batch = 5 }, QUANTISED_GATED_CUTS)
    end
end

---@param target table
---@return table[]
return function(target)
    local list = {}
    for _, kind in ipairs(target.tma_by_default and generals({ "bf16", "f16" }) or {}) do
        if not kind.format.codes then
            add_dense(list, target, kind)
        elseif kind.repacked and dequantise.takes(kind.format, kind.dtype) then
            add_quantised(list, target, kind)
        end
    end
    return list
end
