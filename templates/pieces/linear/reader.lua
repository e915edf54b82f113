-- How a family of `linear` reads weights of any format, and the x that goes with them.
--
-- A row is cut along k into chunks, and four lanes share a chunk, each with one part of it. A lane's weights come in steps of
-- four. A sum does not care about the order of k, so no lane ever trades weights with another: x is read in whatever order suits
-- the format.
local repack = require("pieces.quant.repack")
local util = require("core.util")

local reader = {}

---@class Reader
---@field chunk integer weights in a chunk
---@field chunk_bytes integer bytes in a chunk of one row
---@field lane_width integer how many of a lane's weights lie side by side in the row
---@field dealt integer how many of a lane's bytes lie side by side in a block
---@field strip_rows integer rows whose bytes are mingled: 16 if repacked, and otherwise 1
---@field tails boolean repacked rows may end in less than a chunk, which load_tail reads
---@field registers integer registers that a lane's part of a loaded chunk takes
---@field column_sets integer parts of a chunk that get their own columns of the tile; see pieces/linear/group_columns.cu.in
---@field input_registers integer registers that a lane's x for a chunk takes

---@class ReaderOptions
---@field shared boolean? the chunks lie in shared memory
---@field unaligned boolean? nothing is known of addresses, strides or k
---@field held boolean? load_inputs reads x at once, and not as it is used
---@field exact boolean? L2 fetches no weights but those that a load asks for
---@field paired boolean? of each 16 quantised weights in shared memory a lane takes 2 * part + {0, 1, 8, 9}, as wgmma wants
---@field columns integer? columns of a tensor-core tile that x needs, if parts of a chunk may have the others

---The bytes that each row of W starts on a multiple of, given that W itself starts on a multiple of 16.
---@param job table
---@return integer
function reader.row_alignment(job)
    if job.repacked or not job.format.blocked then
        return 16
    end
    -- A general kernel asks for even rows. Blocks of odd size would otherwise be read a byte at a time.
    return job.row_bytes and util.gcd(16, job.row_bytes) or math.max(2, util.gcd(16, job.format.block_bytes))
end

---Whether the scales of a repacked chunk lie alike, and in words of their own, in each of its equal parts.
---@param job table
---@param parts integer
---@return boolean
function reader.divides(job, parts)
    return job.repacked and repack.LENGTH // job.format.block_elements % parts == 0
        and repack.layout(job.format).common_bytes % (4 * parts) == 0
end

---@param job table
---@param options ReaderOptions
---@return Reader
function reader.describe(job, options)
    local format = job.format
    local blocks = 64 // format.block_bytes
    if format.blocked or options.paired then
        blocks = (job.repacked or options.shared) and math.max(1, repack.LENGTH // format.block_elements) or 1
    end
    local chunk, chunk_bytes = blocks * format.block_elements, blocks * format.block_bytes
    local layout = job.repacked and repack.layout(format)
    -- Several sets may share a long group, since more sets mean less x for each lane.
    local group = format.blocked and options.columns and (format.group or format.lossless and format.block_elements)
    local sets = group and util.gcd(chunk // math.min(group, 32), job.tile_batch) or 1
    while sets > 1 and sets * options.columns > job.tile_batch do
        sets = sets // 2
    end
    return util.strict({
        shared = options.shared or false, unaligned = options.unaligned or false, held = options.held or false,
        paired = options.paired or false, exact = options.exact or false,
        chunk = chunk, chunk_bytes = chunk_bytes, layout = layout, tails = rawget(job, "tails") or false,
        dealt = options.paired and not format.order and 2 or repack.dealt(format),
        column_sets = sets, sets_divide = sets > 1 and reader.divides(job, math.min(4, sets)),
        lane_width = format.order == "pairs" and 2 or format.blocked and 4 or chunk // 4,
        strip_rows = layout and repack.ROWS or 1,
        alignment = options.unaligned and 1 or util.gcd(reader.row_alignment(job), chunk_bytes),
        registers = layout and (layout.lane_bytes + layout.common_bytes + 3) // 4 or 4,
        input_registers = chunk * job.element_bytes // 16 // sets,
    })
end

---The values of wide_fetch to try in a kernel whose loads take whole cache lines. The first is the default.
---@param job table
---@return integer[]
function reader.fetch_choices(job)
    return job.target.language == "cuda" and not job.format.blocked and { 0, 1 } or { 1 }
end

---Whether the rows of a specialised problem allow wide loads.
---@param job table
---@return boolean? aligned
---@return string? reason
function reader.allows_wide_loads(job)
    if job.row_bytes and not job.repacked and job.row_bytes % reader.row_alignment(job) ~= 0 then
        return nil, ("rows of %d bytes do not start on multiples of 16"):format(job.row_bytes)
    end
    return true
end

---What a launch must check before it uses wide loads.
---@param job table
---@param k_multiple integer
---@return table[]
function reader.guards(job, k_multiple)
    local guards = { { "x", multiple = 16 }, { "w", multiple = 16 } }
    if job.problem.batch ~= 1 then
        table.insert(guards, { "x_stride", multiple = 16 })
    end
    if job.gates then
        -- Stacked behind W, it is aligned only as any other row is.
        table.insert(guards, { "w_up", multiple = reader.row_alignment(job) })
    end
    if job.norms then
        table.insert(guards, { "norm_weight", multiple = 16 })
    end
    if not job.k then
        table.insert(guards, { "k", least = 1, multiple = k_multiple })
    end
    if not job.k and not job.repacked then -- a strip of 16 rows is aligned, whatever their length
        table.insert(guards, { "w_stride", multiple = reader.row_alignment(job) })
    end
    return guards
end

return reader
