-- For the families that load weights straight into a ring of registers, a round of k at a time.
local util = require("core.util")

local ring = {}

local MOST_UNROLLED_STEPS = 256

---@param job table
---@param round_length integer weights of a row that a block takes in one round
---@param depth integer rounds in flight
---@param steps integer how much code a round is
---@return {count: integer|false, whole: integer, unrolled: boolean, covered: boolean}
---  count: rounds. whole: those in which every thread has work. covered: the ring holds them all.
function ring.rounds(job, round_length, depth, steps)
    local count = job.k and util.ceil_div(job.k, round_length)
    return util.strict({
        count = count,
        whole = job.k and job.k // round_length or 0,
        -- Unrolled, the loads of block scales all rise to the top, and their registers spill.
        unrolled = count and count * steps <= MOST_UNROLLED_STEPS and job.target.language ~= "cpu"
            and job.problem.scales ~= "block",
        covered = count and count <= depth,
    })
end

---Whether a ring of half the depth would make another kernel.
---@param shape table
---@param least_depth integer
---@return boolean
function ring.is_needed(shape, least_depth)
    return shape.depth <= least_depth or shape.rounds.count > shape.depth // 2
end

return ring
