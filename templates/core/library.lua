-- A kernel's source holds only the definitions that it uses.
--
-- Primitives and pieces are written as paragraphs, with blank lines between them and none inside. A paragraph
-- that defines a DEVICE function, a struct or constants is kept if the kernel mentions one of its names, directly
-- or through another paragraph. Any other paragraph is always kept, unless it is only a comment.
local util = require("core.util")

local library = {}

---@class Paragraph
---@field text string
---@field file string where it was written
---@field names string[] what it defines
---@field mentions string[] every identifier in it
---@field prototype string|false its declaration, if it is one function whose body may come later

local function without_comments(text)
    return (text:gsub("//[^\n]*", ""))
end

local function mentions_in(code)
    local mentions, seen = {}, {}
    for word in code:gmatch("[%a_][%w_]*") do
        mentions[#mentions + 1] = not seen[word] and word or nil
        seen[word] = true
    end
    return mentions
end

local function names_in(code)
    local head = code:gsub("^%s*template%s*%b<>", ""):gsub("alignas%b()", "")
    local names = { head:match("^%s*DEVICE [^(]-([%w_]+)%(") or head:match("^%s*struct%s+([%w_]+)") }
    if head:match("^%s*constexpr") then
        for name in head:gmatch("([%w_]+) = ") do
            names[#names + 1] = name
        end
    end
    return names
end

-- The compiler needs the body of a function at once if that gives its type or is run at compile time.
local function prototype_of(code)
    local signature = code:match("^%s*([^{]*%))%s*%b{}%s*$")
    if not signature or not signature:find("DEVICE ") or signature:find("constexpr ") or signature:find("auto ") then
        return false
    end
    return signature
end

-- Most texts come again in kernel after kernel, and reading them is half the work of generating one.
local describe = util.memoise_recent(function(text)
    local code = without_comments(text)
    local names = names_in(code)
    return code:find("%S") ~= nil and {
        text = text, names = names, mentions = mentions_in(code), prototype = #names == 1 and prototype_of(code),
    }
end, 4096)

local mentions_in_text = util.memoise_recent(function(text)
    return mentions_in(without_comments(text))
end, 8)

---@param text string
---@param file string for messages
---@return Paragraph[]
function library.split(text, file)
    local paragraphs = {}
    local first = text:find("[^\n]")
    text = text .. "\n\n"
    while first do
        local gap = text:find("\n\n", first, true)
        local described = describe(text:sub(first, gap - 1))
        paragraphs[#paragraphs + 1] = described and merge(described, { file = file }) or nil
        first = text:find("[^\n]", gap)
    end
    return paragraphs
end

---The first paragraph that defines each name.
---@param paragraphs Paragraph[]
---@return table<string, Paragraph>
function library.index(paragraphs)
    local by_name = {}
    for _, paragraph in ipairs(paragraphs) do
        for _, name in ipairs(paragraph.names) do
            by_name[name] = by_name[name] or paragraph
        end
    end
    return by_name
end

---Raises an error if one of `paragraphs` gives a name another meaning than it has in `by_name`.
---@param paragraphs Paragraph[]
---@param by_name table<string, Paragraph>
function library.refuse_clashes(paragraphs, by_name)
    for _, paragraph in ipairs(paragraphs) do
        for _, name in ipairs(paragraph.names) do
            local first = by_name[name]
            if first and first.text ~= paragraph.text then
                error(("%s: '%s' is already defined in %s; give it another name"):format(paragraph.file, name, first.file), 0)
            end
        end
    end
end

-- The paragraphs that `user` needs, each after those that it needs itself, and otherwise in the library's order.
-- `mentions_of` says which of a paragraph's mentions count.
local function gather(paragraphs, user, mentions_of)
    local by_name = library.index(paragraphs)
    local function visit(paragraph, seen, ordered)
        if paragraph and not seen[paragraph] then
            seen[paragraph] = true
            for _, name in ipairs(mentions_of(paragraph)) do
                visit(by_name[name], seen, ordered)
            end
            table.insert(ordered, paragraph)
        end
    end
    local needed, seen, ordered = {}, {}, {}
    for _, name in ipairs(mentions_in_text(user)) do
        visit(by_name[name], needed, {})
    end
    for _, paragraph in ipairs(paragraphs) do
        if needed[paragraph] or #paragraph.names == 0 then
            visit(paragraph, seen, ordered)
        end
    end
    return ordered
end

local function all_mentions(paragraph)
    return paragraph.mentions
end

local function declared_mentions(paragraph)
    return paragraph.prototype and mentions_in(paragraph.prototype) or paragraph.mentions
end

---The text of the paragraphs that `user` needs. Of two with one name, the first counts.
---@param paragraphs Paragraph[]
---@param user string
---@return string
function library.extract(paragraphs, user)
    local texts = {}
    for i, paragraph in ipairs(gather(paragraphs, user, all_mentions)) do
        texts[i] = paragraph.text
    end
    return table.concat(texts, "\n\n")
end

-- C++ lets only the first declaration of a function give default arguments.
local function without_defaults(paragraph)
    local first, last = paragraph.text:find(paragraph.prototype, 1, true)
    if not first then
        return paragraph.text
    end
    return paragraph.text:sub(1, first - 1) .. paragraph.prototype:gsub(" = [%w_]+", "") .. paragraph.text:sub(last + 1)
end

local function calls_any(paragraph, functions)
    for _, name in ipairs(paragraph.mentions) do
        if functions[name] and without_comments(paragraph.text):find("%f[%w_]" .. name .. "%s*[(<]") then
            return true
        end
    end
    return false
end

---As `extract`, but in two parts, so that `user` can come early in the file: the little that must precede it, and the rest.
---@param paragraphs Paragraph[]
---@param user string
---@return string declarations types, constants and the prototypes of functions
---@return string definitions
function library.arrange(paragraphs, user)
    local declared, before, after = {}, {}, {}
    local prototypes, waiting = {}, {}
    for _, paragraph in ipairs(gather(paragraphs, user, declared_mentions)) do
        declared[paragraph] = true
        if paragraph.prototype then
            table.insert(prototypes, paragraph.prototype .. ";")
            waiting[paragraph.names[1]] = true
        else
            -- Something that stays whole may call a function, whose prototype then cannot wait for the end.
            if calls_any(paragraph, waiting) then
                table.insert(before, table.concat(prototypes, "\n"))
                prototypes, waiting = {}, {}
            end
            table.insert(before, paragraph.text)
        end
    end
    table.insert(before, table.concat(prototypes, "\n"))
    for _, paragraph in ipairs(gather(paragraphs, user, all_mentions)) do
        if not declared[paragraph] then
            table.insert(after, paragraph.text)
        elseif paragraph.prototype then
            table.insert(after, without_defaults(paragraph))
        end
    end
    return table.concat(before, "\n\n"), table.concat(after, "\n\n")
end

return library
