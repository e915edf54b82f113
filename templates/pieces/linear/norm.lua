-- How the families that feed tensor cores from registers multiply x by the norm's weights, for pieces/linear/norm.cu.in.
local norm = {}

---Whether each product is rounded to 16 bits, and not cut into a high and a low part. In f16 it could leave the type's range,
---since it is not yet divided by the root mean square.
---@param job table
---@return boolean
function norm.rounds(job)
    return job.norms and job.stepwise and job.dtype == "bf16"
end

---The columns of the product that a block's rows of x need, where each part of x has its own.
---@param job table
---@return integer
function norm.columns(job)
    return norm.rounds(job) and job.batch or job.columns
end

---Whether tensor cores sum the squares of x. That takes seven registers more, and pays where unpacking keeps CUDA cores busy.
---@param job table
---@return boolean
function norm.squares_by_mma(job)
    return norm.rounds(job) and job.format.codes and job.target.language == "cuda"
end

return norm
