-- The life of a next edit: asked for after a change, shown, jumped to, then made or dismissed.
local keys = require("midspan.keys").borrower()
local message = require("midspan.message")
local options = require("midspan.options")
local server = require("midspan.server")
local view = require("midspan.edit_view")

local M = {}

local INVOKED, AUTOMATIC = 1, 2
local TYPING_PAUSE_MS = 30

---@class midspan.Splice In rows and bytes, from 0.
---@field row integer
---@field from integer
---@field end_row integer
---@field to integer
---@field text string

---@class midspan.Edit
---@field id string
---@field path string
---@field buffer integer? None for a file that is not open, which is only pointed to.
---@field tick integer? The buffer's `changedtick`.
---@field encoding string
---@field whole lsp.TextEdit
---@field parts midspan.Splice[]

---@type midspan.Edit?
local offer

---@type fun()?
local cancel_request

---From the first press of the key until the user types or moves: where the last press left them.
---@type { place: table, is_waiting: boolean?, is_pressed: boolean? }?
local walk

local timer = assert(vim.uv.new_timer())
local is_behind_ghost_text = false

local function here()
  local buffer = vim.api.nvim_get_current_buf()
  return { buffer, vim.b[buffer].changedtick, vim.api.nvim_win_get_cursor(0) }
end

local function mode()
  return vim.api.nvim_get_mode().mode:sub(1, 1)
end

local function is_at_offer()
  return offer ~= nil
    and offer.buffer == vim.api.nvim_get_current_buf()
    and offer.parts[1].row < vim.fn.line(".")
    and offer.parts[#offer.parts].end_row >= vim.fn.line(".") - 1
end

---Ghost text stays away meanwhile, or it would take the next press of the key.
function M.is_walking()
  return walk ~= nil and vim.deep_equal(walk.place, here())
end

function M.visible()
  local buffer = offer and offer.buffer
  local is_fresh = offer ~= nil
  if offer and buffer then
    is_fresh = vim.api.nvim_buf_is_loaded(buffer) and vim.b[buffer].changedtick == offer.tick
  end
  -- A macro would record the key, not the edit.
  if not is_fresh or vim.bo.buftype ~= "" or vim.fn.reg_recording() ~= "" then
    return false
  elseif mode() ~= "i" then
    return mode() == "n"
  end
  local is_indenting = not vim.api.nvim_get_current_line():sub(1, vim.fn.col(".") - 1):find("%S")
  local is_key_taken = is_indenting or vim.fn.pumvisible() == 1
  return not is_behind_ghost_text and (M.is_walking() or not is_key_taken)
end

---Follow the cursor, the mode and the window.
function M.redraw()
  local chosen = options.current.keys
  keys.give_back()
  view.erase()
  if offer and M.visible() then
    view.draw(offer, chosen.next_edit)
  elseif not (walk and walk.is_waiting and M.is_walking()) then
    return
  end
  keys.borrow({ next_edit = M.go, dismiss_edit = M.dismiss }, "n")
  keys.borrow({ next_edit = M.go, dismiss = M.dismiss }, "i")
end

local function clear()
  timer:stop()
  if cancel_request then
    cancel_request()
  end
  offer, cancel_request = nil, nil
  M.redraw()
end

local function column_of(buffer, position, encoding)
  local line = buffer and vim.fn.getbufoneline(buffer, position.line + 1) or ""
  return vim.str_byteindex(line, encoding, position.character, false)
end

---@return midspan.Edit?
local function read(edit, encoding)
  local uri, version = edit.textDocument.uri, edit.textDocument.version
  local buffer
  if type(version) == "number" then
    buffer = vim.api.nvim_get_current_buf()
    buffer = uri == vim.uri_from_bufnr(buffer) and buffer or vim.uri_to_bufnr(uri)
    if vim.lsp.util.buf_versions[buffer] ~= version then
      return nil
    end
  end
  local parts = vim.tbl_map(function(part)
    local start, stop = part.range.start, part.range["end"]
    local from, to = column_of(buffer, start, encoding), column_of(buffer, stop, encoding)
    return { row = start.line, from = from, end_row = stop.line, to = to, text = part.text }
  end, edit.parts)
  return {
    id = edit.id,
    path = vim.uri_to_fname(uri),
    buffer = buffer,
    tick = buffer and vim.b[buffer].changedtick,
    encoding = encoding,
    whole = { range = edit.range, newText = edit.text },
    parts = parts,
  }
end

local function ask(trigger_kind)
  clear()
  cancel_request = server.next_edit(trigger_kind, function(edit, encoding)
    offer, cancel_request = edit and read(edit, encoding), nil
    local was_pressed = walk and walk.is_pressed and M.is_walking()
    if walk then
      walk.is_waiting, walk.is_pressed = false, false
    end
    M.redraw()
    -- An edit that has not been seen is never made, so an early press only goes there.
    if was_pressed and not is_at_offer() then
      M.go()
    end
  end)
end

local function move_to(row, column)
  vim.api.nvim_win_set_cursor(0, { math.min(row + 1, vim.fn.line("$")), column })
  vim.cmd("silent! foldopen!")
end

local function end_undo_step()
  vim.go.undolevels = vim.go.undolevels
end

---Only for the keys that `go` feeds.
function M.step()
  if not offer or not M.visible() then
    return
  end
  local edit, first = offer, offer.parts[1]
  if not is_at_offer() then
    vim.fn.setpos("''", vim.fn.getpos("."))
    if not edit.buffer then
      local is_open, failure = pcall(vim.cmd.edit, {
        vim.fn.fnameescape(vim.fn.fnamemodify(edit.path, ":.")),
        mods = { hide = true },
      })
      if not is_open then
        M.dismiss()
        return message.show(tostring(failure), vim.log.levels.WARN)
      end
    elseif edit.buffer ~= vim.api.nvim_get_current_buf() then
      vim.cmd("hide buffer " .. edit.buffer)
    end
    local start = edit.whole.range.start
    move_to(
      first.row,
      edit.buffer and first.from or column_of(vim.fn.bufnr(), start, edit.encoding)
    )
    walk = { place = here() }
    -- An empty edit only leads to a place where the user has something to type.
    if edit.whole.newText == "" and vim.deep_equal(start, edit.whole.range["end"]) then
      return M.dismiss()
    elseif not edit.buffer then
      -- The offer was for the text on disk. The one to make is for the buffer's.
      walk.is_waiting = true
      server.attach(vim.api.nvim_get_current_buf())
      return ask(AUTOMATIC)
    end
    return M.redraw()
  end
  end_undo_step()
  vim.lsp.util.apply_text_edits({ edit.whole }, vim.fn.bufnr(), edit.encoding)
  end_undo_step()
  move_to(first.row, first.from + (mode() == "i" and #first.text:match("[^\n]*") or 0))
  walk = { place = here(), is_waiting = true }
  ask(AUTOMATIC)
end

---Jump to the edit or, on its line, make it. Returns false if none shows.
function M.go()
  if M.visible() then
    -- Fed as keys, since callers may be expression mappings, which cannot edit.
    vim.api.nvim_feedkeys(vim.keycode("<Cmd>lua require('midspan.edit').step()<CR>"), "in", false)
  elseif walk and walk.is_waiting and M.is_walking() then
    walk.is_pressed = true
  else
    return false
  end
  return true
end

function M.dismiss()
  local was_visible = M.visible()
  if offer and was_visible then
    server.notify("midspan/editDismissed", { id = offer.id })
  end
  walk = nil
  clear()
  return was_visible
end

function M.trigger()
  ask(INVOKED)
end

---Follow a change of text or of buffer.
function M.update()
  if not M.is_walking() then
    clear()
    timer:start(
      TYPING_PAUSE_MS,
      0,
      vim.schedule_wrap(function()
        ask(AUTOMATIC)
      end)
    )
  end
end

---@param shows boolean Whether ghost text does, which goes first.
function M.note_ghost_text(shows)
  if is_behind_ghost_text ~= shows then
    is_behind_ghost_text = shows
    M.redraw()
  end
end

return M
