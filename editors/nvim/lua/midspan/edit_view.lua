-- Draws a next edit in place, as a word diff, and points to one that is out of sight.
local M = {}

local NAMESPACE = vim.api.nvim_create_namespace("midspan.edit")

---@type table<integer, boolean>
local drawn_in = {}

local function mark(buffer, row, column, details)
  drawn_in[buffer] = true
  details.strict = false
  vim.api.nvim_buf_set_extmark(buffer, NAMESPACE, row, column, details)
end

local function added(buffer, text)
  return { { (text:gsub("\t", (" "):rep(vim.bo[buffer].tabstop))), "MidspanEditAdded" } }
end

---@param part midspan.Splice
local function draw_part(buffer, part)
  local removed = { end_row = part.end_row, end_col = part.to, hl_group = "MidspanEditRemoved" }
  mark(buffer, part.row, part.from, removed)
  local lines = vim.split(part.text, "\n", { plain = true })
  local goes_above = part.to == 0 and lines[#lines] == ""
  local inline = table.remove(lines, goes_above and #lines or 1)
  mark(buffer, part.end_row, part.to, {
    virt_text = added(buffer, inline),
    virt_text_pos = "inline",
    virt_lines = vim.tbl_map(function(line)
      return added(buffer, line)
    end, lines),
    virt_lines_above = goes_above,
  })
end

---@param edit midspan.Edit
---@return string?
local function whereabouts(edit)
  local line = edit.parts[1].row + 1
  if edit.buffer ~= vim.api.nvim_get_current_buf() then
    return ("in %s:%d"):format(vim.fn.fnamemodify(edit.path, ":t"), line)
  elseif line < vim.fn.line("w0") or line > vim.fn.line("w$") or vim.fn.foldclosed(line) > 0 then
    return ("%s line %d"):format(line < vim.fn.line(".") and "↑" or "↓", line)
  end
end

---@param edit midspan.Edit
---@param key string|false The one that goes to it.
function M.draw(edit, key)
  M.erase()
  for _, part in ipairs(edit.buffer and edit.parts or {}) do
    draw_part(edit.buffer, part)
  end
  local place = whereabouts(edit)
  if place then
    local hint = vim.trim(("%s next edit %s"):format(key or "", place))
    local buffer, row = vim.api.nvim_get_current_buf(), vim.fn.line(".") - 1
    mark(buffer, row, 0, { virt_text = { { hint, "MidspanNote" } } })
  elseif key then
    mark(edit.buffer, edit.parts[1].row, 0, { virt_text = { { key, "MidspanNote" } } })
  end
end

function M.erase()
  for buffer in pairs(drawn_in) do
    if vim.api.nvim_buf_is_valid(buffer) then
      vim.api.nvim_buf_clear_namespace(buffer, NAMESPACE, 0, -1)
    end
  end
  drawn_in = {}
end

return M
