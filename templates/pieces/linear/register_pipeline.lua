-- For the families that load weights straight into registers. A block takes k a round at a time, and keeps `depth` rounds in flight.
local util = require("core.util")

local register_pipeline = {}

local MOST_UNROLLED_STEPS = 256

---@class Rounds
---@field count integer|false how many there are; `false` in a general kernel
---@field whole integer those in which every thread has work
---@field unrolled boolean whether the loop over them is unrolled
---@field covered boolean whether they are all in flight at once

---@param job table
---@param round_length integer weights of a row that a block takes in one round
---@param depth integer rounds in flight
---@param steps integer how much code a round is
---@return Rounds
function register_pipeline.rounds(job, round_length, depth, steps)
    local count = job.k and util.ceil_div(job.k, round_length)
    -- Unrolled, the loads of block scales all rise to the top, and their registers spill. The emulator would only compile for longer.
    local may_unroll = job.problem.scales ~= "block" and job.target.language ~= "cpu"
    return util.strict({
        count = count,
        whole = job.k and job.k // round_length or 0,
        unrolled = count and may_unroll and count * steps <= MOST_UNROLLED_STEPS,
        covered = count and count <= depth,
    })
end

---Kernel text that says whether a thread has work in `round`. It makes the test `within` only where the round's number cannot tell.
---@param rounds Rounds
---@param within string kernel text: the thread's chunk starts before the end of the row
---@param together integer rounds whose chunks are interleaved, so that they are all whole or none is
---@return string
function register_pipeline.has_work(rounds, within, together)
    if not rounds.count then
        return within
    end
    local whole, count = rounds.whole // together * together, util.pad(rounds.count, 0, together)
    if whole == count then
        return ("round < %d"):format(count)
    elseif whole == 0 then
        return ("round < %d && %s"):format(count, within)
    end
    return ("round < %d || (round < %d && %s)"):format(whole, count, within)
end

---Whether a pipeline of half the depth would make another kernel.
---@param config table
---@param least_depth integer
---@return boolean
function register_pipeline.is_needed(config, least_depth)
    return config.depth <= least_depth or config.rounds.count > config.depth // 2
end

return register_pipeline
