-- Quantised weights rounded to 16 bits in registers, for pieces/hopper/dequantise.cu.in.
local reader = require("pieces.linear.reader")
local util = require("core.util")

local dequantise = {}

-- Whether 16 bits hold every weight exactly, given the range.
local function has_short_weights(format)
    return not format.minimum and (format.scale_type == "e8m0" or format.scale_type == "e4m3" and format.codes == "e2m1")
end

---Whether weights with a scale for each group can be made in this type.
---@param format table
---@param dtype string
---@return boolean? taken
---@return string? reason
function dequantise.takes(format, dtype)
    if dtype == "f16" and format.scale_type ~= "f16" and format.scale_type ~= "e4m3" then
        return nil, ("the scales of %s may lie outside the range of f16"):format(format.name)
    elseif format.minimum and not format.middle then
        return nil, ("%s does not say what its middle code is"):format(format.name)
    end
    return true
end

---Whether the error stays near that of rounding the outputs.
---@param job table
---@return boolean? served
---@return string? reason
function dequantise.serve(job)
    local exact = has_short_weights(job.format)
    if not dequantise.describe(job).group then
        return true
    elseif not exact and not job.stepwise and (job.problem.out == "f32" or job.gates) then
        return nil, "it rounds the weights to 16 bits, which f32 outputs would show and a gate would magnify; see rounding=stepwise"
    end
    return dequantise.takes(job.format, job.dtype)
end

-- The bf16 bits of 2^power.
local function power_of_two(power)
    return 127 + power << 7
end

-- Codes may be read as subnormal bf16 numbers if their zero is a power of two. The pair that then makes a group's factors is
-- 2^104, and minus the zero times 2^-29.
local function subnormal_factors(job)
    local format = job.format
    local has_16_bit_scales = format.scale_type == "f16" or format.scale_type == "bf16"
    if job.dtype ~= "bf16" or format.codes == "e2m1" or not has_16_bit_scales or format.minimum then
        return false
    end
    if format.codes == "fraction" then
        return ("0x%04x%04x"):format(0x8000 | power_of_two(1 - 29), power_of_two(104 - 6))
    end
    local zero = format.codes == "signed" and 128 or format.zero
    for power = 0, 7 do
        if zero == 1 << power then
            return ("0x%04x%04x"):format(0x8000 | power_of_two(power - 29), power_of_two(104))
        end
    end
    return false
end

-- How many roundings' worth of error the weights may have. An unfused model rounds them once. It also rounds x a second time in
-- Llama's norm, and rounds the product before a gate or a residual, which a fused kernel does not. A general kernel counts only
-- the fusions that all its calls have. An expert's down is rounded again as it is weighted, and as it is added.
local function allowed_roundings(job)
    if not job.stepwise then
        return math.huge
    elseif rawget(job, "half") == "down" then
        return 4
    end
    return 1 + (job.problem.norm == "rms" and 1 or 0) + ((job.gates or job.problem.residual == 1) and 1 or 0)
end

-- Whether the activations' type holds each group's scale and offset as they are.
local function has_exact_scales(job)
    local format = job.format
    if not format.group then
        return job.problem.scales ~= "block" -- the others apply to the sums
    end
    local has_offsets = format.minimum and not format.nibble_pairs -- whose zero points come off exactly
    return has_short_weights(format) or not has_offsets and format.scale_type == job.dtype and format.group == format.block_elements
end

---How a scale is applied, and the roundings' worth of error that the q4_k weights of a real model then have.
---@alias Scaling
---| "rounded" # it is rounded to 16 bits: 2.4
---| "in_units" # as an integer multiple of its block's unit, which is exact. The unit applies to the sums: 1.3
---| "precise" # with enough bits that each weight is the 16-bit number nearest to its true value: 1

---The quickest scaling that keeps the error within that of an unfused model.
---@param job table
---@return Scaling
function dequantise.scaling(job)
    local allowed = allowed_roundings(job)
    if allowed >= 3 or has_exact_scales(job) then
        return "rounded"
    end
    return allowed >= 2 and job.format.unit_offset and job.dtype == "bf16" and "in_units" or "precise"
end

---@class Dequantise
---@field group integer|false weights that share a scale, or `false` if a whole row does, whose scale then applies to the sums
---@field scaling Scaling
---@field tiny string|false the pair that makes a group's factors, if codes are read as subnormal numbers
---@field halves boolean the scales of a chunk's later half lie as those of its first do, in words of their own
---@field one_block boolean a chunk is one block, so a lane can pick the scales of either half by their index
---@field masks_pairs boolean a mask gives each pair of codes
---@field splits_bytes boolean both codes of a byte are read at once
---@field clamps boolean scales above 1 are taken as 1 at first, which saves a multiplication for all the others

---@param job table
---@param scaling Scaling? without one it is "rounded", and nothing is clamped
---@return Dequantise
function dequantise.describe(job, scaling)
    local format, precise = job.format, scaling == "precise"
    return util.strict({
        group = format.group or job.problem.scales == "block" and 128, scaling = scaling or "rounded",
        tiny = not precise and subnormal_factors(job), masks_pairs = not precise and format.nibble_pairs,
        halves = reader.divides(job, 2), one_block = format.block_elements == 256 and format.group <= 128,
        clamps = scaling and format.nibble_steps == 1 and format.codes == "e2m1" and format.block_bytes == 17 and job.dtype == "bf16",
        splits_bytes = not precise and format.nibble_steps and format.minimum and format.middle == 8 and format.zero == 0
            and job.dtype == "bf16",
    })
end

return dequantise
