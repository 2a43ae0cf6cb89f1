-- The :Midspan command.
local install = require("midspan.install")
local message = require("midspan.message")
local options = require("midspan.options")
local server = require("midspan.server")
local status = require("midspan.status")
local suggestion = require("midspan.suggestion")

local M = {}

local function open_scratch(text)
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, vim.split(text, "\r?\n"))
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].modifiable = false
  vim.api.nvim_open_win(buffer, true, { split = "below" })
end

local function set_enabled(enabled)
  options.current.settings.enabled = enabled
  suggestion.clear()
  server.send_settings()
  message.show(enabled and "on" or "off")
end

local SUBCOMMANDS = {}

SUBCOMMANDS.install = install.run
SUBCOMMANDS.restart = server.restart
SUBCOMMANDS.explain = server.explain

function SUBCOMMANDS.status()
  message.show(status.long())
end

function SUBCOMMANDS.enable()
  set_enabled(true)
end

function SUBCOMMANDS.disable()
  set_enabled(false)
end

function SUBCOMMANDS.toggle()
  local enabled = options.current.settings.enabled
  if enabled == nil then
    -- A settings file decides it, and only the server reads those.
    enabled = status.current.enabled
  end
  set_enabled(enabled == false)
end

function SUBCOMMANDS.prompt()
  server.request("midspan/lastPrompt", vim.empty_dict(), function(result)
    open_scratch(result.text ~= "" and result.text or "There is no prompt yet.")
  end)
end

function SUBCOMMANDS.doctor()
  local command = options.command()
  local lsp_index = vim.fn.index(command, "lsp")
  if lsp_index < 1 or vim.fn.executable(command[1]) == 0 then
    local text = "`%s` is not a working `midspan lsp`; see :checkhealth midspan"
    return message.show(text:format(table.concat(command, " ")), vim.log.levels.ERROR)
  end
  local settings = options.current.settings
  local doctor = vim.list_extend(vim.list_slice(command, 1, lsp_index), { "doctor" })
  vim.list_extend(doctor, settings.engine and { "--engine", settings.engine } or {})
  vim.cmd("belowright new")
  local env = settings.model and { MIDSPAN_MODEL = settings.model }
  vim.fn.jobstart(doctor, { term = true, env = env })
end

local function names_starting_with(lead)
  local names = vim.tbl_filter(function(name)
    return vim.startswith(name, lead)
  end, vim.tbl_keys(SUBCOMMANDS))
  table.sort(names)
  return names
end

function M.define()
  vim.api.nvim_create_user_command("Midspan", function(call)
    local subcommand = SUBCOMMANDS[call.args == "" and "status" or vim.trim(call.args)]
    if not subcommand then
      local names = table.concat(names_starting_with(""), ", ")
      return message.show("the commands are " .. names, vim.log.levels.ERROR)
    end
    subcommand()
  end, { nargs = "?", bar = true, complete = names_starting_with, desc = "Control midspan" })
end

return M
