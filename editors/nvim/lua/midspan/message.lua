-- Tells the user something. In Insert mode, "-- INSERT --" overwrites the message line at once and
-- a long message takes a key to dismiss, so there it goes to a window that needs no key.
local M = {}

local LEAST_MS, MS_PER_CHARACTER = 4000, 50

---@type integer?
local window
---@type string[]
local showing = {}

local function close()
  if window and vim.api.nvim_win_is_valid(window) then
    -- The command-line window forbids this; the next message then tries again.
    if not pcall(vim.api.nvim_win_close, window, true) then
      return
    end
  end
  window, showing = nil, {}
end

local function float(text)
  local lines = vim.list_extend(
    vim.tbl_filter(function(line)
      return not text:find(line, 1, true)
    end, showing),
    vim.split(text, "\r?\n")
  )
  close()
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, lines)
  vim.bo[buffer].bufhidden = "wipe"
  local width = math.max(unpack(vim.tbl_map(vim.fn.strdisplaywidth, lines)))
  local is_cursor_low = vim.fn.winline() > vim.fn.winheight(0) / 2
  local opened = vim.api.nvim_open_win(buffer, false, {
    relative = "win",
    anchor = is_cursor_low and "NE" or "SE",
    row = is_cursor_low and 0 or vim.fn.winheight(0),
    col = vim.fn.winwidth(0),
    width = math.min(width, vim.fn.winwidth(0)),
    height = 1,
    style = "minimal",
    border = "none",
    focusable = false,
    noautocmd = true,
  })
  vim.wo[opened].wrap, vim.wo[opened].linebreak = true, true
  vim.wo[opened].winhighlight = "NormalFloat:MidspanMessage"
  vim.api.nvim_win_set_height(opened, vim.api.nvim_win_text_height(opened, {}).all)
  window, showing = opened, lines
  vim.defer_fn(function()
    if window == opened then
      close()
    end
  end, LEAST_MS + MS_PER_CHARACTER * #table.concat(lines))
end

---@param text string
---@param level integer? One of `vim.log.levels`.
function M.show(text, level)
  text = vim.startswith(text, "midspan: ") and text or "midspan: " .. text
  if not vim.api.nvim_get_mode().mode:find("^[iR]") then
    return vim.notify(text, level)
  end
  -- Scheduled, since callers may be expression mappings, which cannot open a window.
  vim.schedule(function()
    float(text)
  end)
  if level and level >= vim.log.levels.WARN then
    -- What needs mending must also reach :messages.
    vim.api.nvim_create_autocmd("ModeChanged", {
      pattern = "*:n",
      once = true,
      callback = vim.schedule_wrap(function()
        close()
        M.show(text, level)
      end),
    })
  end
end

---A question must not take keys that were meant as text. So it waits for a pause in Normal
---mode. Call this within a coroutine.
function M.wait_for_pause()
  if vim.api.nvim_get_mode().mode ~= "n" then
    local waiting = coroutine.running()
    local resume = vim.schedule_wrap(function()
      coroutine.resume(waiting)
    end)
    vim.api.nvim_create_autocmd("CursorHold", { once = true, callback = resume })
    coroutine.yield()
  end
end

return M
