-- midspan for Neovim: see :help midspan. What this module returns is the whole public interface.
local commands = require("midspan.commands")
local edit = require("midspan.edit")
local message = require("midspan.message")
local options = require("midspan.options")
local server = require("midspan.server")
local status = require("midspan.status")
local suggestion = require("midspan.suggestion")

local M = {
  accept = suggestion.actions.accept,
  accept_bottom = suggestion.pair_actions.accept_bottom,
  accept_word = suggestion.actions.accept_word,
  accept_line = suggestion.actions.accept_line,
  next = suggestion.actions.next,
  previous = suggestion.actions.previous,
  dismiss = suggestion.actions.dismiss,
  trigger = suggestion.trigger,
  visible = suggestion.visible,
  next_edit = edit.go,
  dismiss_edit = edit.dismiss,
  trigger_edit = edit.trigger,
  edit_visible = edit.visible,
  statusline = status.short,
}

local function define_highlights()
  vim.api.nvim_set_hl(0, "MidspanSuggestion", { link = "Comment", default = true })
  vim.api.nvim_set_hl(0, "MidspanNote", { link = "NonText", default = true })
  vim.api.nvim_set_hl(0, "MidspanEditAdded", { link = "DiffAdd", default = true })
  vim.api.nvim_set_hl(0, "MidspanEditRemoved", { link = "DiffDelete", default = true })
  vim.api.nvim_set_hl(0, "MidspanMessage", { link = "Pmenu", default = true })
end

local function define_autocommands()
  local group = vim.api.nvim_create_augroup("midspan", {})
  local function on(events, callback, pattern)
    vim.api.nvim_create_autocmd(events, {
      group = group,
      pattern = pattern,
      callback = function(event)
        callback(event)
      end,
    })
  end
  -- Deferred, so that whoever opens a buffer has set its name and options first.
  local attach = vim.schedule_wrap(function(event)
    server.attach(event.buf)
  end)

  on({ "FileType", "BufFilePre" }, function(event)
    server.detach(event.buf)
  end)
  on({ "FileType", "BufFilePost", "BufEnter", "InsertEnter" }, attach)
  on("BufEnter", server.focus)
  on("CursorHold", server.cursor_rested)
  on({ "TextChangedI", "TextChangedP", "CursorMovedI" }, suggestion.update)
  -- These come before the cursor or the menu has settled.
  on({ "ModeChanged", "CompleteChanged", "CompleteDone" }, vim.schedule_wrap(suggestion.update))
  on({ "InsertLeavePre", "BufLeave" }, suggestion.clear)
  on({ "TextChanged", "TextChangedI" }, edit.update)
  on("BufEnter", vim.schedule_wrap(edit.update))
  local moves = { "CursorMoved", "CursorMovedI", "ModeChanged", "WinScrolled", "CompleteChanged" }
  on(moves, vim.schedule_wrap(edit.redraw))
  on("LspAttach", function(event)
    local client = server.client()
    if client and client.id == event.data.client_id then
      vim.schedule(suggestion.retry)
    end
  end)
  on("LspDetach", function(event)
    -- A server that has exited will never answer.
    if event.buf == vim.api.nvim_get_current_buf() and not server.client() then
      suggestion.clear()
    end
  end)
  on("User", function(event)
    suggestion.draw_waiting()
    if event.data.state == "ready" and event.data.previous_state ~= "ready" then
      suggestion.retry()
      edit.update()
    end
  end, "MidspanStatus")
  on("ColorScheme", define_highlights)
end

---@param given table? See :help midspan-options.
function M.setup(given)
  if vim.fn.has("nvim-0.11") == 0 then
    return vim.notify("midspan needs Neovim 0.11 or later", vim.log.levels.ERROR)
  end
  options.set(given or {})
  for _, problem in ipairs(options.problems) do
    message.show(problem, vim.log.levels.WARN)
  end
  define_highlights()
  define_autocommands()
  commands.define()
  if options.current.keys.trigger then
    vim.keymap.set("i", options.current.keys.trigger, M.trigger, { desc = "midspan: trigger" })
  end
  server.send_settings()
  vim.schedule(server.attach_all)
end

return M
