-- Renders a family's template, and collects the primitives and pieces that its text may use.
local aliases = require("core.aliases")
local library = require("core.library")
local util = require("core.util")

local imports = {}

local primitive_cache = {}

-- A target's own primitives come before the portable ones, and so take their place.
local function primitives(target)
    local key = target.arch
    for feature, has in pairs(target.has) do
        key = has and key .. " " .. feature or key
    end
    if not primitive_cache[key] then
        local paragraphs = {}
        local bulk = target.language == "cpu" and "cpu_bulk" or "bulk"
        for _, name in ipairs({ "types", target.language, "portable", target.has.bulk_copy and bulk or nil }) do
            local file = ("primitives/%s.cu.in"):format(name)
            util.extend(paragraphs, library.split(render(file, { target = target }), file))
        end
        primitive_cache[key] = paragraphs
    end
    return primitive_cache[key]
end

-- Gives the scope `import` and `import_text`, and returns the list of files and texts to which they add.
local function open(scope)
    local imported, seen = {}, {}
    function scope.import_text(text, file)
        if not seen[text] then
            seen[text] = true
            table.insert(imported, { text = text, file = file or "an imported text" })
        end
    end
    function scope.import(name, variables)
        local file = locate(name)
        if not seen[file] then
            -- A user's copy of a piece under its old name stands in for the piece under its new one.
            seen[file], seen[aliases.files[name] or file] = true, true
            scope.import_text(render(file, variables and merge(scope, variables) or scope), file)
        end
    end
    return imported
end

-- A word after a dot is a field, or part of an instruction's name.
local with_new_identifiers = util.memoise_recent(function(text)
    return (text:gsub("[^\n]+", function(line)
        local comment = line:find("//", 1, true) or #line + 1
        return line:sub(1, comment - 1):gsub("[%w_.]+", aliases.identifiers) .. line:sub(comment)
    end))
end, 256)

local function defines_any(paragraph, by_name)
    for _, name in ipairs(paragraph.names) do
        if by_name[name] then
            return true
        end
    end
    return false
end

---@param op table
---@param family table
---@param scope table the variables of the template
---@return string kernel the template's text
---@return Paragraph[] library what that text may use
function imports.render(op, family, scope)
    for old, new in pairs(aliases.fields) do
        if scope[new] == nil then
            scope[new] = scope[old]
        end
    end
    scope.scope = scope -- through which a template may ask for a variable that some families lack
    local imported = open(scope)
    local kernel = render(family.template, scope)
    local explicit = #imported > 0
    scope.import_text(op.library(scope, explicit), ("the library of %s, or its format"):format(op.name))
    kernel = explicit and kernel or with_new_identifiers(kernel)

    -- A template that imports nothing cannot know the names in pieces that are newer than it, so its own come first.
    local own, pieces = library.split(kernel, family.template), {}
    local shadowed = explicit and {} or library.index(own)
    for _, piece in ipairs(imported) do
        for _, paragraph in ipairs(library.split(explicit and piece.text or with_new_identifiers(piece.text), piece.file)) do
            pieces[#pieces + 1] = not defines_any(paragraph, shadowed) and paragraph or nil
        end
    end
    local paragraphs = util.extend(util.extend({}, primitives(scope.target)), pieces)
    local by_name = library.index(paragraphs)
    library.refuse_clashes(pieces, by_name)
    library.refuse_clashes(explicit and own or {}, by_name)
    return kernel, paragraphs
end

return imports
