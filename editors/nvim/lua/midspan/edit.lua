-- The life of a next edit: asked for after a change, shown, jumped to, then made or dismissed.
local keys = require("midspan.keys").borrower()
local options = require("midspan.options")
local server = require("midspan.server")
local view = require("midspan.edit_view")

local M = {}

local INVOKED, AUTOMATIC = 1, 2
local TYPING_PAUSE_MS = 30

---@class midspan.Splice Within one line, in bytes from 0.
---@field row integer
---@field from integer
---@field to integer
---@field text string

---@class midspan.Edit
---@field id string
---@field buffer integer
---@field tick integer The buffer's `changedtick`.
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
    and offer.parts[1].row == vim.fn.line(".") - 1
end

---Ghost text stays away meanwhile, or it would take the next press of the key.
function M.is_walking()
  return walk ~= nil and vim.deep_equal(walk.place, here())
end

function M.visible()
  local is_fresh = offer
    and vim.api.nvim_buf_is_loaded(offer.buffer)
    and vim.b[offer.buffer].changedtick == offer.tick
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

---@return midspan.Edit?
local function read(edit, encoding)
  local uri = edit.textDocument.uri
  local buffer = vim.api.nvim_get_current_buf()
  buffer = uri == vim.uri_from_bufnr(buffer) and buffer or vim.uri_to_bufnr(uri)
  if vim.lsp.util.buf_versions[buffer] ~= edit.textDocument.version then
    return nil
  end
  local row = edit.parts[1].range.start.line
  local line = vim.api.nvim_buf_get_lines(buffer, row, row + 1, false)[1] or ""
  local parts = vim.tbl_map(function(part)
    local from = vim.str_byteindex(line, encoding, part.range.start.character, false)
    local to = vim.str_byteindex(line, encoding, part.range["end"].character, false)
    return { row = row, from = from, to = to, text = part.text }
  end, edit.parts)
  return {
    id = edit.id,
    buffer = buffer,
    tick = vim.b[buffer].changedtick,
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
    if edit.buffer ~= vim.api.nvim_get_current_buf() then
      vim.cmd("hide buffer " .. edit.buffer)
    end
    move_to(first.row, first.from)
    walk = { place = here() }
    -- An empty edit only leads to a place where the user has something to type.
    if
      edit.whole.newText == "" and vim.deep_equal(edit.whole.range.start, edit.whole.range["end"])
    then
      return M.dismiss()
    end
    return M.redraw()
  end
  end_undo_step()
  vim.lsp.util.apply_text_edits({ edit.whole }, edit.buffer, edit.encoding)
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
