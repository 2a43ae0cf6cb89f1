"""The servers that `midspan bench serve` compares, each with a client for every hole."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Thread
from typing import IO, cast

import httpx2

from midspan.bench.llama_server import LlamaServer
from midspan.bench.serve_sweep import Side, measure_neighbour, sweep
from midspan.bench.tasks import Task
from midspan.core.completion import Completion, Trigger
from midspan.core.errors import MidspanError
from midspan.core.estimates import Figures
from midspan.core.service import Remote
from midspan.engine.batching.admission import TOO_LATE


@dataclass
class Servers:
    command: Sequence[str]
    """Runs `midspan serve`."""
    connect: Callable[[str], Remote]
    """Takes a server's URL, and returns once that has loaded its model."""
    holes: Sequence[Task]
    model: str = ""

    def measure(self, baseline: LlamaServer | None, levels: Iterable[int], keys: int) -> Figures:
        theirs = llama_side(baseline, self.holes) if baseline else None
        cells, neighbour = sweep(self.start, levels, keys, theirs), None
        if len(self.holes) > 1:
            with self.start(True) as calm, self.start(True) as crowded:
                neighbour = measure_neighbour(calm, crowded)
        return {"cells": cells, "neighbour": neighbour}

    @contextmanager
    def start(self, batches: bool) -> Iterator[Side]:
        command = [*self.command, "--batching" if batches else "--no-batching"]
        if self.model and "--model=auto" in command:  # A later server finds less of the card free.
            command.append(f"--model={self.model}")
        with running(command) as url, ExitStack() as stack:
            remotes = [stack.enter_context(closing(self.connect(url))) for _ in self.holes]
            self.model = httpx2.get(f"{url}/v1/models", trust_env=False).json()["data"][0]["id"]
            yield [partial(_type_into, *pair) for pair in zip(remotes, self.holes, strict=True)]


def _type_into(remote: Remote, hole: Task, typed: int) -> Completion:
    completion = remote.complete(hole.after(typed).request(Trigger.AUTOMATIC))
    if completion.reason == TOO_LATE:
        raise MidspanError("a request timed out in the server's queue: give fewer --clients")
    return completion


def llama_side(server: LlamaServer, holes: Sequence[Task]) -> Side:
    if (slots := server.count_slots()) < len(holes):
        raise MidspanError(
            f"the llama.cpp server has {slots} slots, and each client needs its own: "
            f"start it with -np {len(holes)} -c {1024 * len(holes)}"
        )

    def type_into(slot: int, hole: Task, typed: int) -> Completion:
        return server.continue_line(hole.after(typed).prompt, bool(typed), slot)

    return [partial(type_into, *pair) for pair in enumerate(holes)]


@contextmanager
def running(command: Sequence[str]) -> Iterator[str]:
    """The URL of a server on a free loopback port. Its later messages go to standard error."""
    environment = {name: value for name, value in os.environ.items() if name != "MIDSPAN_API_KEY"}
    with subprocess.Popen(
        [*command, "--port=0"],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment,
        text=True,
    ) as server:
        said, last_line = cast(IO[str], server.stderr), ""
        relay = Thread(target=sys.stderr.writelines, args=(said,))
        try:
            while not (found := re.match(r"Listening on (\S+)", line := said.readline())):
                if not line:
                    raise MidspanError(f"the server did not start: {last_line}")
                last_line = line.strip()
            relay.start()
            yield found[1]
        finally:
            server.kill()
            if relay.is_alive():
                relay.join()
