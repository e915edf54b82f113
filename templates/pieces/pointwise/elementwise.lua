-- A family for any op that gated.lua makes.
local catalogue = require("core.catalogue")

local WIDEST_LOAD = 16

local function widest(job)
    local width = WIDEST_LOAD // job.element_bytes
    while job.n % width ~= 0 do
        width = width // 2
    end
    return width
end

local function launch(job, config)
    local guards = {}
    for _, name in ipairs(config.width > 1 and job.operands or {}) do
        table.insert(guards, { name, multiple = config.width * job.element_bytes })
        table.insert(guards, { name .. "_stride", multiple = config.width * job.element_bytes })
    end
    if not job.n and config.width > 1 then
        table.insert(guards, { "n", least = 1, multiple = config.width })
        table.insert(guards, { "elements", most = 1 << 33 })
    end
    return {
        threads = config.threads, guards = guards, registers = 32 + #job.operands * config.pieces * config.width // 2,
        grid = { { "elements", per = config.threads * config.pieces * config.width } },
    }
end

---@param op string
---@return table family
return function(op)
    return {
        contract = 1,
        op = op,
        summary = "a thread loads a few pieces of each input, and writes those of the outputs",
        tags = { "deterministic", "batch-invariant", "portable" },
        template = "pieces/pointwise/elementwise.cu.in",
        parameters = { warps = { 1, 16 }, pieces = { 1, 4 }, width = { 1, 8 } },
        launch = launch,
        space = function(job)
            return { warps = { 2, 4, 8, 16 }, pieces = { 1, 2, 4 }, width = { widest(job), widest(job) // 2, widest(job) // 4 } }
        end,
        default = function(job)
            -- A small problem is over sooner if each thread has less to work out.
            local small = job.n * job.batch <= 1024 * job.target.sm_count
            return { warps = 4, pieces = 1, width = small and math.min(2, widest(job)) or widest(job) }
        end,
        derive = function(job, config)
            return { threads = config.warps * job.target.warp_width }
        end,
        check = function(job, config)
            local bytes = config.width * job.element_bytes
            return WIDEST_LOAD % bytes == 0 and (not job.n or job.n % config.width == 0) or nil,
                "one load of that width does not fit the rows"
        end,
        generals = function()
            local list = {}
            for _, dtype in ipairs({ "bf16", "f16", "f32" }) do
                for _, width in ipairs({ WIDEST_LOAD // catalogue.format(dtype).block_bytes, 1 }) do
                    table.insert(list, {
                        pattern = ("%s n=* batch=* dtype=%s act=* launch=*"):format(op, dtype), priority = width,
                        parameters = { warps = 4, pieces = width == 1 and 4 or 1, width = width },
                    })
                end
            end
            return list
        end,
    }
end
