"""Drives a real Neovim by its keys, and reads its screen."""

import functools
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from unittest import mock

import psutil
import pynvim

from tests.editors.rig import REPOSITORY, TOOLS, missing, private_environment, wait_for

PLUGIN = REPOSITORY / "editors/nvim"
VERSIONS = ("0.11", "0.12")

KEEP_NOTIFICATIONS = """
    _G.notifications = {}
    vim.notify = function(message) table.insert(_G.notifications, message) end
"""
READ_MESSAGE = """
    for _, window in ipairs(vim.api.nvim_list_wins()) do
      if vim.wo[window].winhighlight:find("MidspanMessage") then
        return vim.fn.getbufline(vim.fn.winbufnr(window), 1, "$")
      end
    end
    return {}
"""
READ_SCREEN = """
    vim.cmd.redraw()
    local rows = {}
    for row = 1, vim.api.nvim_win_get_height(0) do
      local cells = {}
      for column = 1, vim.o.columns do cells[column] = vim.fn.screenstring(row, column) end
      rows[row] = table.concat(cells):gsub("%s+$", "")
    end
    return vim.tbl_filter(function(row) return row:sub(1, 1) ~= "~" end, rows)
"""


@functools.cache
def find_neovim(version):
    for program in (shutil.which(TOOLS / f"nvim-{version}/bin/nvim"), shutil.which("nvim")):
        if program and f"NVIM v{version}." in subprocess.check_output([program, "-v"], text=True):
            return program
    return missing(f"Neovim {version}")


@contextmanager
def neovim(version, folder):
    command = [find_neovim(version), "--embed", "--headless", "--clean", "-n"]
    with mock.patch.dict(os.environ, private_environment(folder), clear=True):
        nvim = pynvim.attach("child", argv=command)
    process = psutil.Process(nvim.call("getpid"))
    try:
        yield Neovim(nvim, folder)
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
        nvim.close()


class Neovim:
    def __init__(self, nvim, folder):
        self.nvim = nvim
        self.folder = folder
        nvim.api.set_current_dir(str(folder))  # `nvim.chdir` would move this process too.
        nvim.command("set cmdheight=6 shortmess+=I")
        self.lua(KEEP_NOTIFICATIONS)

    def lua(self, code, *arguments):
        return self.nvim.exec_lua(code, *arguments)

    def set_up_plugin(self, **options):
        self.lua("vim.opt.runtimepath:append(...)", str(PLUGIN))
        self.lua("require('midspan').setup(...)", options)

    def open(self, file_name, marked_text):
        """Edit a new file, in Insert mode at the `|`."""
        head, _, tail = marked_text.partition("|")
        self.path = self.folder / file_name
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_bytes((head + tail).encode())
        self.normal_mode()
        self.nvim.command(f"edit! {self.nvim.call('fnameescape', str(self.path))}")
        self.wait_until_attached()
        column = len(head.rpartition("\n")[2].encode())
        self.nvim.current.window.cursor = (head.count("\n") + 1, column)
        self.press("A" if tail[:1] in ("", "\r", "\n") else "i")

    def wait_until_attached(self):
        wait_for(lambda: self.lua("return #vim.lsp.get_clients({ bufnr = 0 })"), 1)

    def normal_mode(self):
        self.press("<C-\\><C-n>")
        wait_for(lambda: self.nvim.api.get_mode()["mode"], "n")

    def press(self, keys):
        self.nvim.input(keys)

    def command(self, command):
        self.normal_mode()
        self.nvim.command(command)

    def screen(self):
        return self.lua(READ_SCREEN)

    def text(self):
        return "\n".join(self.nvim.current.buffer[:])

    def is_suggesting(self):
        return self.lua("return require('midspan').visible()")

    def statusline(self):
        return self.lua("return require('midspan').statusline()")

    def notifications(self):
        return self.lua("return table.concat(_G.notifications, '\\n')")

    def message(self):
        """What Insert mode shows in place of notifications."""
        return "\n".join(self.lua(READ_MESSAGE))

    def saved(self):
        self.command("write")
        return self.path.read_bytes().decode()
