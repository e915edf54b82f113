-- As in PyTorch, the first of equal maxima wins, and a NaN is larger than any number.
local schema = require("core.schema")

local argmax = {
    summary = "the index of the largest of each row's logits",
    kernels_agree = true, independent = { key = "batch" }, draws = 6,
    keys = { { name = "n", kind = "dimension" }, schema.BATCH, { name = "dtype", kind = "format" }, schema.LAUNCH },
    operands = {
        { name = "logits", access = "read", type = "dtype", shape = { "batch", "n" } },
        { name = "ids", access = "write", type = "i32", shape = { "batch" }, tolerance = 0 },
    },
    requires = {
        schema.require_float("dtype"),
        { holds = "n > 0", message = "n=0, but an empty row has no largest value" },
    },
}

-- Random rows have many equal maxima in 16 bits, all near the start. These put the winner elsewhere.
local CASES = {
    function(set, n, random) set(random(n), 5) end,
    function(set, n, random)
        set(random(n), 5)
        set(random(n), 5)
    end,
    function(set, n) set(n - 1, 5) end,
    function(set, n, random)
        set(random(n), math.huge)
        set(random(n), 0 / 0)
        set(random(n), 0 / 0)
    end,
    function(set, n)
        for i = 0, n - 1 do
            set(i, -math.huge)
        end
    end,
    function(set, n, random)
        for i = 0, n - 1 do
            set(i, -1)
        end
        set(random(n), 0.0)
        set(random(n), -0.0)
    end,
}

---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function argmax.fill(problem, data, random, draw)
    for row = 0, problem.batch - 1 do
        local function set(i, value) data.logits[row * problem.n + i] = value end
        CASES[(draw + row) % #CASES + 1](set, problem.n, random)
    end
end

---@param problem table
---@param data table
function argmax.reference(problem, data)
    for row = 0, problem.batch - 1 do
        local best, index = data.logits[row * problem.n], 0
        for i = 1, problem.n - 1 do
            local value = data.logits[row * problem.n + i]
            if value > best or value ~= value and best == best then
                best, index = value, i
            end
        end
        data.ids[row] = index
    end
end

return argmax
