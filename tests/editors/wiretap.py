"""`wiretap.py LOG COMMAND...` runs a language server and appends each message to LOG as a line."""

import json
import os
import subprocess
import sys
from pathlib import Path
from threading import Thread


def record(log, message):
    log.write(json.dumps(message).encode() + b"\n")


def relay(source, sink, log):
    while first_line := source.readline():
        header = [first_line]
        while header[-1].strip():
            header.append(source.readline())
        length = next(line for line in header if line.lower().startswith(b"content-length:"))
        body = source.read(int(length.partition(b":")[2]))
        record(log, json.loads(body))
        sink.write(b"".join(header) + body)
        sink.flush()
    sink.close()


if __name__ == "__main__":
    with Path(sys.argv[1]).open("ab", buffering=0) as log:
        server = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        record(log, {"method": "wiretap/started", "params": {"pid": server.pid}})
        Thread(target=relay, args=(sys.stdin.buffer, server.stdin, log), daemon=True).start()
        relay(server.stdout, sys.stdout.buffer, log)
        # An orderly exit would wait for the thread that is reading standard input.
        os._exit(abs(server.wait()))
