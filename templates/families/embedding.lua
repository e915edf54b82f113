local catalogue = require("core.catalogue")
local repack = require("pieces.quant.repack")

local VALUES_PER_THREAD = 4

local family = {
    contract = 1,
    op = "embedding",
    summary = "a thread unpacks four values of a row",
    tags = { "deterministic", "batch-invariant", "portable" },
    -- A segment is the part of a row that lies in one tile of the repacked layout.
    parameters = { segments = { 1, 8 } },
    space = function() return { segments = { 1, 2, 4, 8 } } end,
    default = function() return { segments = 1 } end,
}

---@param job table
---@param config table
---@return table
function family.derive(job, config)
    local sources, tiled, segment_bytes = {}, {}, 0
    for _, format in ipairs(catalogue.formats_read_with(job.weights, job.problem.general)) do
        if format.name == job.weights or format.name ~= "i32" then
            table.insert(sources, format)
            if repack.applies(format) and job.layout ~= "native" then
                table.insert(tiled, { format = format, sections = repack.layout(format).sections, dealt = repack.dealt(format) })
                segment_bytes = math.max(segment_bytes, repack.LENGTH // format.block_elements * format.block_bytes)
            end
        end
    end
    return {
        sources = sources, tiled = tiled, segment_bytes = segment_bytes, format = catalogue.format(job.dtype),
        threads = config.segments * repack.LENGTH // VALUES_PER_THREAD,
    }
end

---@param config table
---@return table
function family.launch(_, config)
    return {
        threads = config.threads, shared_bytes = config.segments * config.segment_bytes,
        grid = { { "batch" }, { "n", per = config.segments * repack.LENGTH } },
    }
end

---@return table[]
function family.generals()
    local list = {}
    for _, dtype in ipairs({ "bf16", "f16", "f32" }) do
        for _, format in ipairs(catalogue.formats()) do
            local pattern = ("embedding n=* batch=* dtype=%s weights=%s launch=* scales=* layout=*"):format(dtype, format.name)
            local holds_weights = format.name ~= "i32" and not format.opaque
            list[#list + 1] = holds_weights and { pattern = pattern, priority = 0, parameters = { segments = 1 } } or nil
        end
    end
    return list
end

return family
