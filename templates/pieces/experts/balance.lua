-- Chooses how the streaming families cut the experts into blocks. Their blocks stay for the whole launch, and unpacking keeps an SM
-- busy, so a launch takes as long as the SM with the most rows.
local util = require("core.util")

local balance = {}

local MOST_ROWS, MOST_CUTS, SLACK = 128, 5, 1.15

-- A cluster lies within one group of 16 or 18 SMs, and those of more than two blocks reach only 120 of an H100's 132.
local function reachable_sms(job, cluster)
    return cluster > 2 and job.target.sm_count * 10 // 11 or job.target.sm_count
end

local function up_cuts(job, rows)
    local units = util.ceil_div(job.touched * util.ceil_div(job.problem.n, rows), job.target.sm_count)
    local cuts = {}
    for resident = 1, math.min(2, units) do
        cuts[resident] = { load = units * rows, parameters = { rows = rows, resident = resident, blocks = resident } }
    end
    return cuts
end

-- All the clusters of down must be resident at once: a second wave would double its time.
local function down_cuts(job, rows)
    local cuts = {}
    for k_blocks = 1, 8 do
        local resident = util.ceil_div(k_blocks * util.ceil_div(job.problem.n, rows), reachable_sms(job, k_blocks))
        if resident <= 3 or k_blocks == 1 then
            cuts[#cuts + 1] = {
                load = resident * rows / k_blocks, parameters = { rows = rows, resident = math.min(resident, 3), k_blocks = k_blocks },
            }
        end
    end
    return cuts
end

-- A stage costs about as much as 8 more rows, for its x and its barriers. A lone block leaves its SM idle whenever it waits, and in
-- down, whose stages are half as large, its one producer cannot keep up with unpacking. More than 192 rows on an SM leave too few stages.
local function cost(job, cut)
    local rows, resident = cut.parameters.rows, cut.parameters.resident
    local alone = job.half == "down" and job.format.codes and 1.3 or 1.08
    return cut.load * (1 + 8 / rows) * (resident == 1 and alone or 1) * (rows * resident > 192 and 1.15 or 1)
end

---The few cuts that load the SMs most evenly, the best first.
---@param job table
---@param step integer a block's rows are a multiple of this
---@return table<string, integer>[] cuts `rows` and `resident`, with `blocks` for up and `k_blocks` for down
function balance.even_cuts(job, step)
    local cuts = {}
    for rows = math.max(32, step), MOST_ROWS, step do
        for _, cut in ipairs((job.half == "up" and up_cuts or down_cuts)(job, rows)) do
            cuts[#cuts + 1] = { cost = cost(job, cut), place = #cuts, parameters = cut.parameters }
        end
    end
    table.sort(cuts, function(a, b) return a.cost < b.cost or a.cost == b.cost and a.place < b.place end)
    local best = {}
    for i = 1, math.min(MOST_CUTS, #cuts) do
        best[i] = cuts[i].cost <= SLACK * cuts[1].cost and cuts[i].parameters or nil
    end
    return best
end

return balance
