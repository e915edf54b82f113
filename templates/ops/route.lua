-- A router's choice of experts for each token, from its logits. Of equal experts the lowest id wins, and a NaN is larger than
-- any number, so the ids are always distinct and in range.
local reference = require("pieces.experts.route_reference")
local schema = require("core.schema")

local route = {
    summary = "the top_k experts of each row's logits, and their weights",
    independent = { key = "batch" }, draws = 3, fill = reference.fill, reference = reference.route,
    keys = {
        { name = "experts", kind = "dimension" },
        { name = "top_k", kind = "dimension" },
        schema.BATCH,
        { name = "dtype", kind = "format" },
        schema.LAUNCH,
        { name = "scoring", one_of = { "softmax", "sigmoid" }, default = "softmax" },
        { name = "renormalize", kind = "flag" },
        { name = "bias", kind = "flag" },
        { name = "groups", kind = "dimension", default = 1 },
        { name = "top_groups", kind = "dimension", default = 1 },
        { name = "gains", kind = "flag" },
        { name = "shared", kind = "dimension", default = 0 },
        { name = "shared_gate", kind = "flag" },
    },
    scalars = { { name = "scale", type = "f32", default = 1 }, { name = "logit_scale", type = "f32", default = 1, least = 1e-30 } },
    operands = {
        { name = "logits", access = "read", type = "dtype", shape = { "batch", "experts + shared_gate" } },
        { name = "bias", access = "read", type = "f32", shape = { "experts" }, layout = "dense", when = "bias == 1" },
        { name = "gains", access = "read", type = "f32", shape = { "experts" }, layout = "dense", when = "gains == 1" },
        { name = "ids", access = "write", type = "i32", shape = { "batch", "top_k + shared" }, tolerance = 0 },
        { name = "weights", access = "write", type = "f32", shape = { "batch", "top_k + shared" }, tolerance = 1e-5 },
    },
    derived = {
        {
            name = "by_sigmoid", is = "scoring == 'sigmoid'", c_type = "int",
            constant = function(problem) return problem.scoring and (problem.scoring == "sigmoid" and 1 or 0) end,
        },
    },
    requires = {
        schema.require_float("dtype"),
        { holds = "experts >= 1 && experts <= 512", message = "experts={experts} is not between 1 and 512", unsupported = true },
        { holds = "top_k >= 1 && top_k <= experts", message = "top_k={top_k} is not between 1 and experts={experts}" },
        { holds = "top_k + shared <= 32", message = "top_k={top_k} and shared={shared} come to more than 32", unsupported = true },
        { holds = "groups >= 1 && experts % groups == 0", message = "experts={experts} is not a multiple of groups={groups}" },
        { holds = "groups <= 32", message = "groups={groups} is more than 32", unsupported = true },
        { holds = "top_groups >= 1 && top_groups <= groups", message = "top_groups={top_groups} is not between 1 and groups={groups}" },
        {
            holds = "top_k <= top_groups * (experts / groups)",
            message = "top_groups={top_groups} of groups={groups} hold fewer experts than top_k={top_k}",
        },
        { holds = "shared || !shared_gate", message = "shared_gate=1 needs shared experts" },
    },
}

return route
