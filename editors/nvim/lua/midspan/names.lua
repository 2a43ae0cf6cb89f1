-- Passes on what other language servers know of the name at the cursor. No key waits for it.
local place = require("midspan.place")
local server = require("midspan.server")

local M = {}

local MOST_NAMES = 500
---Text after which a member, an imported name or an argument starts.
local OPENS_NAME = vim.regex([[\v([[:alnum:]_)\]>?!](\.|::|-\>)|\w\(|<import( [^.]*)?[ {])$]])
local KINDS = vim.lsp.protocol.CompletionItemKind
local NO_NAMES = { [KINDS.Text] = true, [KINDS.Snippet] = true, [KINDS.Keyword] = true }

local last_asked

local function names_in(result)
  local names = vim.iter(result.items or result):map(function(item)
    return not NO_NAMES[item.kind] and item.label or nil
  end)
  return { names = names:take(MOST_NAMES):totable() }
end

local function signature_in(result)
  local active = type(result.activeSignature) == "number" and result.activeSignature or 0
  return { signature = vim.tbl_get(result, "signatures", active + 1, "label") }
end

function M.update()
  local here, own = place.here(), server.client()
  local before = here.head:gsub("%f[%w_][%w_]+$", "")
  local asked = { here.buffer, here.row, before }
  if not own or vim.deep_equal(asked, last_asked) or not OPENS_NAME:match_str(before:sub(-200)) then
    return
  end
  last_asked = asked
  local is_call = vim.endswith(before, "(")
  local method = is_call and "textDocument/signatureHelp" or "textDocument/completion"
  local document = vim.lsp.util.make_text_document_params(here.buffer)
  for _, client in ipairs(vim.lsp.get_clients({ bufnr = here.buffer, method = method })) do
    local character = vim.str_utfindex(before, client.offset_encoding)
    local params =
      { textDocument = document, position = { line = here.row, character = character } }
    local function pass_on(_, result)
      local found = result and (is_call and signature_in or names_in)(result)
      local where = { textDocument = document, line = here.row, before = before }
      server.notify("midspan/namesOffered", vim.tbl_extend("error", where, found or {}))
    end
    if client.id ~= own.id then
      client:request(method, params, pass_on, here.buffer)
    end
  end
end

return M
