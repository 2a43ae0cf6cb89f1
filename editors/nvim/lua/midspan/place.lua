-- Where the cursor is, and what has been typed since it was somewhere else.
local M = {}

---@class midspan.Place
---@field buffer integer
---@field tick integer The buffer's `changedtick`.
---@field line_count integer
---@field row integer From 0.
---@field head string The cursor's line, before the cursor.
---@field tail string The rest of that line.

---@return midspan.Place
function M.here()
  local row, column = unpack(vim.api.nvim_win_get_cursor(0))
  local line = vim.api.nvim_get_current_line()
  return {
    buffer = vim.api.nvim_get_current_buf(),
    tick = vim.api.nvim_buf_get_changedtick(0),
    line_count = vim.api.nvim_buf_line_count(0),
    row = row - 1,
    head = line:sub(1, column),
    tail = line:sub(column + 1),
  }
end

---The text typed at `origin` that led to `now`, or nil if anything else happened.
---@param origin midspan.Place
---@param now midspan.Place
---@return string?
function M.typed_between(origin, now)
  local new_lines = now.row - origin.row
  local only_grew = new_lines >= 0 and now.line_count == origin.line_count + new_lines
  if now.buffer ~= origin.buffer or now.tail ~= origin.tail or not only_grew then
    return nil
  end
  local lines = vim.api.nvim_buf_get_lines(now.buffer, origin.row, now.row, true)
  table.insert(lines, now.head)
  local text = table.concat(lines, "\n")
  return vim.startswith(text, origin.head) and text:sub(#origin.head + 1) or nil
end

---Whether the buffer changed, but not at the cursor.
---@param before midspan.Place
---@param now midspan.Place
function M.edited_elsewhere(before, now)
  return now.tick ~= before.tick and now.row == before.row and now.head == before.head
end

return M
