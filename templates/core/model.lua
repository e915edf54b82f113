-- Finds the module in models/ that knows a model, and hands it the model's settings.
local Settings = require("pieces.model.settings")
local catalogue = require("core.catalogue")
local config = require("pieces.model.config")
local stored = require("pieces.model.stored")

local USE_TENSORS = "name the model's safetensors or GGUF files instead"

---@class Architecture
---@field name string
---@field model_types string[] the values of a config's `model_type`; the module's name if absent
---@field gguf_architecture string|false the value of `general.architecture`
---@field matrices fun(settings: Settings): Matrices of a config
---@field step (fun(settings: Settings, options: StepOptions): Step)|false

local model = {}

local function names_of(architecture, kind)
    return kind == "gguf" and { architecture.gguf_architecture or nil } or architecture.model_types
end

local function find(kind, name)
    for _, architecture in ipairs(catalogue.architectures()) do
        for _, own in ipairs(names_of(architecture, kind)) do
            if own == name then
                return architecture
            end
        end
    end
end

-- A model that also sees or hears keeps its language model in text_config.
local function open_config(file)
    local outer = Settings.open(file, config.OTHER_NAMES)
    local settings = type((file.setting("text_config"))) == "table" and outer:under("text_config.") or outer
    local name = config.holder(settings, "model_type"):value("model_type")
    return settings, type(name) == "string" and name or nil
end

local function open_gguf(file)
    local all = Settings.open(file, {})
    local name = all:text("general.architecture") or all:refuse("general.architecture", "is missing")
    return all:under(name .. "."), name
end

---@param file ModelFile a config
---@return Matrices
function model.matrices(file)
    local settings, name = open_config(file)
    if not name then
        file.refuse("there is no model_type, so this is no config.json of Transformers; " .. USE_TENSORS)
    end
    local architecture = find(file.kind, name)
    if not architecture then
        file.refuse(("the layers of model_type '%s' are not known; %s"):format(name:match("^[^%c]*"):sub(1, 80), USE_TENSORS))
    end
    local matrices = architecture.matrices(settings)
    stored.from_config(settings, matrices)
    return matrices
end

---@param file ModelFile safetensors files
---@return table[] matrices those whose codes are packed into wider integers
function model.packed_matrices(file)
    return stored.from_tensors((open_config(file)))
end

local function refuse_step(file, name)
    local served = {}
    for _, architecture in ipairs(catalogue.architectures()) do
        served[#served + 1] = architecture.step and #names_of(architecture, file.kind) > 0
            and table.concat(names_of(architecture, file.kind), ", ") or nil
    end
    file.refuse(("there is no step for the %s '%s', only for %s"):format(
        file.kind == "gguf" and "architecture" or "model_type", name:sub(1, 80), table.concat(served, ", ")))
end

---@param file ModelFile
---@param options StepOptions without the name
---@return Step
function model.step(file, options)
    local settings, name = (file.kind == "gguf" and open_gguf or open_config)(file)
    if not name then
        file.refuse(file.kind == "config" and "there is no model_type, so this is no config.json of Transformers"
            or "a step needs the model's config.json, with its model_type, beside the safetensors files")
    end
    local architecture = find(file.kind, name)
    if not architecture or not architecture.step then
        refuse_step(file, name)
    end
    -- The model around a language model may change its masks or its logits.
    local outer = file.kind ~= "gguf" and settings:under(""):text("model_type")
    if outer and find(file.kind, outer) ~= architecture then
        refuse_step(file, outer)
    end
    return architecture.step(settings, merge(options, { name = architecture.name }))
end

return model
