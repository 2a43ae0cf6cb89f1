-- Starts one server for all buffers, keeps it running, and talks to it.
local message = require("midspan.message")
local options = require("midspan.options")
local status = require("midspan.status")

local M = {}

local NAME = "midspan"
local MOST_RESTARTS, RESTART_WINDOW_MS = 4, 3 * 60 * 1000
local MOST_DIAGNOSTICS = 50
local ROOT_MARKERS = { ".git", ".hg", ".jj" }
local LANGUAGE_IDS = { sh = "shellscript", bash = "shellscript", cs = "csharp", text = "plaintext" }

local crash_times_ms = {}
---@type table<integer, boolean> By client id.
local stopped_by_us = {}
---Set when starting again would not help. Only `restart` clears it.
local given_up = false

---@return vim.lsp.Client?
function M.client()
  return vim.iter(vim.lsp.get_clients({ name = NAME })):find(function(client)
    return not client:is_stopped()
  end)
end

local function give_up(reason)
  given_up = true
  status.set({ state = "error", message = reason })
  message.show(reason, vim.log.levels.ERROR)
end

local function recover_from_crash()
  local now_ms = vim.uv.now()
  crash_times_ms = vim.tbl_filter(function(time_ms)
    return now_ms - time_ms < RESTART_WINDOW_MS
  end, crash_times_ms)
  table.insert(crash_times_ms, now_ms)
  if #crash_times_ms > MOST_RESTARTS then
    return give_up("the server keeps exiting; see :checkhealth midspan, then :Midspan restart")
  end
  status.set({ state = "idle", message = "the server exited and was started again" })
  M.attach_all()
end

local function on_exit(code, signal, client_id)
  if (code ~= 0 or signal ~= 0) and not stopped_by_us[client_id] then
    -- Neovim forgets the old client in a callback that it has yet to schedule.
    vim.defer_fn(function()
      if vim.v.exiting == vim.NIL then
        recover_from_crash()
      end
    end, 100)
  end
end

local function settings()
  return next(options.current.settings) and options.current.settings or vim.empty_dict()
end

local function root_of(buffer)
  local path = vim.api.nvim_buf_get_name(buffer)
  local cwd = vim.fn.getcwd()
  return vim.fs.root(buffer, ROOT_MARKERS)
    or (path ~= "" and vim.fs.relpath(cwd, path) and cwd or nil)
end

---@param client vim.lsp.Client
local function add_root(client, root)
  client.workspace_folders = client.workspace_folders or {}
  local folder = { uri = vim.uri_from_fname(root), name = root }
  for _, known in ipairs(client.workspace_folders) do
    if known.uri == folder.uri then
      return
    end
  end
  table.insert(client.workspace_folders, folder)
  local event = { added = { folder }, removed = {} }
  client:notify("workspace/didChangeWorkspaceFolders", { event = event })
end

---@param client vim.lsp.Client
local function on_attach(client, buffer)
  -- Users of other servers may have the built-in ghost text on; it would draw ours a second time.
  if vim.lsp.inline_completion then
    vim.lsp.inline_completion.enable(false, { client_id = client.id })
  end
  local root = root_of(buffer)
  if root then
    add_root(client, root)
  end
  if buffer == vim.api.nvim_get_current_buf() then
    M.focus()
  end
end

local function client_config(command, buffer)
  return {
    name = NAME,
    cmd = command,
    root_dir = root_of(buffer),
    init_options = settings(),
    capabilities = {
      experimental = { midspanStatus = true, midspanPair = true, midspanEditDismissed = true },
    },
    get_language_id = function(_, filetype)
      return LANGUAGE_IDS[filetype] or filetype
    end,
    handlers = {
      didChangeStatus = function(_, params)
        status.set(params)
      end,
      ["window/showMessageRequest"] = function(...)
        message.wait_for_pause()
        return vim.lsp.handlers["window/showMessageRequest"](...)
      end,
      ["window/showMessage"] = function(_, params)
        local levels = vim.log.levels
        message.show(params.message, ({ levels.ERROR, levels.WARN })[params.type])
      end,
    },
    -- They may have changed while it started.
    on_init = M.send_settings,
    on_attach = on_attach,
    on_exit = on_exit,
  }
end

local function is_unnamed(buffer)
  return vim.api.nvim_buf_get_name(buffer) == ""
end

function M.detach(buffer)
  local client = M.client()
  if client and vim.lsp.buf_is_attached(buffer, client.id) then
    vim.lsp.buf_detach_client(buffer, client.id)
  end
end

---Serve `buffer` if it is an ordinary one, starting the server if need be.
function M.attach(buffer)
  local client = M.client()
  local is_ordinary = vim.api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].buftype == ""
  if given_up or not is_ordinary or (client and vim.lsp.buf_is_attached(buffer, client.id)) then
    return
  end
  if is_unnamed(buffer) then
    if buffer ~= vim.api.nvim_get_current_buf() or vim.bo[buffer].filetype == "" then
      return
    end
    -- Neovim gives all unnamed buffers the same URI, so the server can know one at a time.
    vim.iter(vim.api.nvim_list_bufs()):filter(is_unnamed):each(M.detach)
  end
  local command = options.command()
  if not client and vim.fn.executable(command[1]) == 0 then
    local remedy = options.current.cmd and "see :help midspan-install" or "run :Midspan install"
    return give_up(("%s was not found; %s"):format(command[1], remedy))
  end
  vim.lsp.start(client_config(command, buffer), {
    bufnr = buffer,
    reuse_client = function(other)
      return other.name == NAME and not other:is_stopped()
    end,
  })
end

function M.attach_all()
  vim.iter(vim.api.nvim_list_bufs()):each(M.attach)
end

---Stop the server until `restart`.
---@param reason string?
function M.stop(reason)
  local client = M.client()
  if client then
    vim.iter(vim.tbl_keys(client.attached_buffers)):each(M.detach)
    stopped_by_us[client.id] = true
    client:stop()
  end
  given_up = true
  status.set({ state = "off", message = reason })
end

function M.restart()
  M.stop()
  given_up, crash_times_ms = false, {}
  status.set({ state = "idle" })
  M.attach_all()
end

function M.notify(method, params)
  local client = M.client()
  if client then
    client:notify(method, params)
  end
end

---@return vim.lsp.Client?
local function client_here()
  local client = M.client()
  return client and vim.lsp.buf_is_attached(0, client.id) and client or nil
end

function M.focus()
  local document = client_here() and vim.lsp.util.make_text_document_params(0) or nil
  M.notify("textDocument/didFocus", document and { textDocument = document } or vim.empty_dict())
end

function M.cursor_rested()
  local client = client_here()
  if client then
    M.notify("midspan/cursorRested", vim.lsp.util.make_position_params(0, client.offset_encoding))
  end
end

function M.send_settings()
  M.notify("workspace/didChangeConfiguration", { settings = { midspan = settings() } })
end

---@param on_result fun(result: table, encoding: string?) An error counts as an empty result.
---@return fun()? cancel
local function ask_at_cursor(method, params, on_result)
  local client, buffer = client_here(), vim.api.nvim_get_current_buf()
  if not client then
    return on_result({})
  end
  local position = vim.lsp.util.make_position_params(0, client.offset_encoding)
  params = vim.tbl_extend("error", position, params)
  -- Neovim holds edits back, and sends them first only if given the buffer's real number.
  local _, id = client:request(method, params, function(_, result)
    on_result(result or {}, client.offset_encoding)
  end, buffer)
  return function()
    if id and client.requests[id] then
      client:cancel_request(id)
    end
  end
end

---@param on_items fun(items: table[])
---@return fun()? cancel
function M.complete(trigger_kind, on_items)
  local params = {
    context = { triggerKind = trigger_kind },
    formattingOptions = { insertSpaces = vim.bo.expandtab, tabSize = vim.fn.shiftwidth() },
  }
  return ask_at_cursor("textDocument/inlineCompletion", params, function(result)
    on_items(result.items or {})
  end)
end

---@param on_edit fun(edit: table?, encoding: string?) Not called once cancelled.
---@return fun() cancel
function M.next_edit(trigger_kind, on_edit)
  local errors = vim.diagnostic.get(0, { severity = vim.diagnostic.severity.ERROR })
  local diagnostics = vim.tbl_map(function(each)
    local start = { line = each.lnum, character = 0 }
    return { range = { start = start, ["end"] = start } }
  end, vim.list_slice(errors, 1, MOST_DIAGNOSTICS))
  local params = { context = { triggerKind = trigger_kind, diagnostics = diagnostics } }
  local is_cancelled = false
  local cancel = ask_at_cursor("textDocument/copilotInlineEdit", params, function(result, encoding)
    if not is_cancelled then
      on_edit(result.edits and result.edits[1], encoding)
    end
  end)
  return function()
    is_cancelled = true
    if cancel then
      cancel()
    end
  end
end

---@param on_result fun(result: table)
function M.request(method, params, on_result)
  local client = M.client()
  if not client then
    return message.show(status.long() .. "; the server is not running", vim.log.levels.WARN)
  end
  client:request(method, params, function(failure, result)
    if failure then
      return message.show(failure.message, vim.log.levels.WARN)
    end
    on_result(result)
  end)
end

function M.execute(command)
  local params = { command = command.command, arguments = command.arguments }
  M.request("workspace/executeCommand", params, function(arms)
    if type(arms) == "table" then
      message.show(("you chose %s over %s"):format(arms.chosen, arms.other))
    end
  end)
end

---Tell the user why there was no suggestion.
function M.explain()
  if M.client() and not client_here() then
    return message.show("only files, and unnamed buffers with a 'filetype', are served")
  end
  M.request("midspan/explain", vim.empty_dict(), function(result)
    message.show(result.message)
  end)
end

return M
