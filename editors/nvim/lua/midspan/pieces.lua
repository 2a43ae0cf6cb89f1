-- How much of a suggestion each kind of accept takes. Each function returns a prefix of `text`.
local M = {}

local EMOJI_CLASS = 3
local LONGEST_WORD_CHARS = 32
-- Chinese and Japanese put no spaces between words, so a run of one script can be a sentence.
local LONGEST_UNSPACED_CHARS = 4

---@param class integer As `charclass()` gives it. Each unspaced script has one above emoji's.
local function longest_run(class)
  if class == EMOJI_CLASS then
    return 1
  end
  return class > EMOJI_CLASS and LONGEST_UNSPACED_CHARS or LONGEST_WORD_CHARS
end

---@param text string
function M.all(text)
  return text
end

---Leading white space, then one run of letters, of punctuation or of one script.
---@param text string
function M.word(text)
  local piece, rest = text:match("^([ \t\n]*)([^\n]*)")
  local class = vim.fn.charclass(rest) --[[@as integer]]
  for index = 0, longest_run(class) - 1 do
    local character = vim.fn.strcharpart(rest, index, 1, 1)
    if character == "" or vim.fn.charclass(character) ~= class then
      break
    end
    piece = piece .. character
  end
  return piece
end

---Up to the end of the first line that has any text.
---@param text string
function M.line(text)
  return text:match("^[ \t\n]*[^\n]*")
end

return M
