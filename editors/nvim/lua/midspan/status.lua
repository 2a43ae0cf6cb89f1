-- What the server last said of itself.
local M = {}

---@class midspan.Status
---@field state "idle"|"downloading"|"loading"|"ready"|"off"|"error"
---@field kind string?
---@field message string?
---@field latencyMs number?
---@field enabled boolean? False while the `enabled` setting is.
---@field remote boolean? Code is sent to a server.
---@field preparing boolean? A better model is being got ready.

---@type midspan.Status
M.current = { state = "idle" }

---@param status midspan.Status
function M.set(status)
  local previous_state, previous_text = M.current.state, M.short()
  M.current = status
  vim.api.nvim_exec_autocmds("User", {
    pattern = "MidspanStatus",
    data = { state = status.state, previous_state = previous_state },
    modeline = false,
  })
  if M.short() ~= previous_text then
    vim.cmd.redrawstatus({ bang = true })
  end
end

---A few words, none of them the server's, so that they are safe in a 'statusline'.
function M.short()
  local status = M.current
  local remark = status.remote and " (remote)" or status.preparing and " (preparing a model)" or ""
  if status.kind == "Inactive" then
    return "midspan: off"
  elseif status.state == "ready" and type(status.latencyMs) == "number" then
    return ("midspan: %.0f ms"):format(status.latencyMs) .. remark
  end
  return "midspan: " .. status.state .. remark
end

---What a request is waiting for.
function M.waiting()
  local is_loading = M.current.state == "downloading" or M.current.state == "loading"
  return ("midspan: %s…"):format(is_loading and M.current.message or "thinking")
end

function M.long()
  local message = M.current.message or ""
  return message == "" and M.short() or ("%s (%s)"):format(M.short(), message)
end

return M
