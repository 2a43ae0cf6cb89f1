-- Borrows keys while a suggestion shows. At any other time they are not mapped at all, so they do
-- whatever the user and other plugins made them do, in whichever order those were loaded.
local options = require("midspan.options")

local M = {}

---@type { buffer: integer, key: string, ours: function, theirs: table? }[]
local borrowed = {}

local function buffer_mapping(key)
  local mapping = vim.fn.maparg(key, "i", false, true)
  return mapping.buffer == 1 and mapping or nil
end

---@param actions table<string, fun(): boolean> Each says whether there was a suggestion to act on.
function M.borrow(actions)
  if #borrowed > 0 then
    return
  end
  local buffer = vim.api.nvim_get_current_buf()
  for name, action in pairs(actions) do
    local key = options.current.keys[name]
    if key then
      local function ours()
        -- Keys typed in a burst can outdate the suggestion before any event says so.
        if not action() then
          M.give_back()
          vim.api.nvim_feedkeys(vim.keycode(key), "im", false)
        end
      end
      local loan = { buffer = buffer, key = key, ours = ours, theirs = buffer_mapping(key) }
      table.insert(borrowed, 1, loan)
      vim.keymap.set("i", key, ours, { buffer = buffer, nowait = true, desc = "midspan: " .. name })
    end
  end
end

local function restore(loan)
  local mapping = buffer_mapping(loan.key)
  if mapping and mapping.callback == loan.ours then
    vim.keymap.del("i", loan.key, { buffer = loan.buffer })
    if loan.theirs then
      vim.fn.mapset("i", false, loan.theirs)
    end
  end
end

function M.give_back()
  for _, loan in ipairs(borrowed) do
    if vim.api.nvim_buf_is_valid(loan.buffer) then
      vim.api.nvim_buf_call(loan.buffer, function()
        restore(loan)
      end)
    end
  end
  borrowed = {}
end

return M
