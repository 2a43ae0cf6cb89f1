"""Real servers on loopback: in a thread of the test, or in a process of their own."""

import json
import os
import re
import subprocess
import threading

import httpx2
import msgpack
from websockets.sync.client import connect

from midspan.core.completion import DownloadMessage
from midspan.serve.client import Address, RemoteEngine
from midspan.serve.server import Options, Server, listen
from tests.lsp.editor import PATIENCE_S, eventually
from tests.serve import scripted


class Reachable:
    def __init__(self, url, key=""):
        self.url, self.port, self.key = url, int(url.rpartition(":")[2]), key
        self.http = httpx2.Client(base_url=url, timeout=PATIENCE_S, trust_env=False, verify=False)

    def post(self, route, body, **headers):
        return self.http.post(route, content=json.dumps(body), headers=headers)

    def ask(self, prompt="x = ", **fields):
        return self.post("/v1/completions", {"prompt": prompt, **fields})

    def engine(self, progress=None):
        return RemoteEngine(Address(self.url, self.key), progress)

    def socket(self, **options):
        return connect(f"ws://127.0.0.1:{self.port}/msgpack", proxy=None, max_size=None, **options)

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.http.get("/metrics").text, re.M)
        return float(found[1]) if found else 0

    def wait_until_ready(self):
        eventually(lambda: self.http.get("/health").status_code == 200, 300)


class InThread(Reachable):
    def __init__(self, is_loaded=True, threads=1, room=8, port=0, build=None, **options):
        self.may_load, self.failure = threading.Event(), ""

        def factory(progress):
            progress(DownloadMessage("Downloading the script"), 0.5)
            self.may_load.wait()
            if build:
                return build(progress)
            self.service = scripted.ScriptedService(progress, threads, room)
            return self.service

        self.server = Server(factory, Options("scripted", **options))
        listener = listen("127.0.0.1", port, has_key=False)
        scheme = "https" if "tls" in options else "http"
        super().__init__(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", options.get("key"))
        self.thread = threading.Thread(target=self._serve, args=[listener], daemon=True)
        self.thread.start()
        if is_loaded:
            self.may_load.set()
            self.wait_until_ready()

    def _serve(self, listener):
        self.failure = self.server.serve_on(listener)

    def stop(self):
        self.http.close()
        self.server.should_exit = True
        self.may_load.set()
        self.thread.join(PATIENCE_S)
        assert not self.thread.is_alive()


class InProcess(Reachable):
    def __init__(self, folder, *flags, env=None, command=scripted.COMMAND):
        self._log = folder / "serve.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "serve", "--port", "0", *flags],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | (env or {}),
            )
        eventually(lambda: "\n" in self.log())
        url = re.match(r"Listening on (\S+)\n", self.log())[1]
        super().__init__(url, (env or {}).get("MIDSPAN_API_KEY", ""))
        self.wait_until_ready()

    def log(self):
        return self._log.read_text()

    def stop(self):
        self.http.close()
        self.process.kill()
        self.process.wait()


def send(socket, **fields):
    socket.send(msgpack.packb({"v": 1, **fields}))


def reply(socket):
    """The next message that is not a status."""
    while (message := msgpack.unpackb(socket.recv(PATIENCE_S)))["type"] == "status":
        pass
    return message
