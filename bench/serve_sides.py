"""The servers that `midspan bench serve` compares, each with a client for every hole."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from threading import Thread
from typing import IO, cast

import httpx2

from midspan.bench.llama_server import LlamaServer
from midspan.bench.serve_sweep import Side
from midspan.bench.tasks import Task
from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.core.service import Remote
from midspan.engine.batching.admission import TOO_LATE


@contextmanager
def midspan_side(
    command: Sequence[str], connect: Callable[[str], Remote], holes: Sequence[Task]
) -> Iterator[Side]:
    """`command` runs `midspan serve`. `connect` takes its URL, and returns once it is loaded."""

    def type_into(remote: Remote, hole: Task, typed: int) -> Completion:
        prefix = hole.prompt + hole.canonical_solution[:typed]
        # Holding an unsure answer back would save time.
        request = Request(prefix, hole.suffix, hole.language, Trigger.AUTOMATIC, eagerness=1.0)
        completion = remote.complete(request)
        if completion.reason == TOO_LATE:
            raise MidspanError("a request timed out in the server's queue: give fewer --clients")
        return completion

    with ExitStack() as stack:
        url = stack.enter_context(running(command))
        remotes = [stack.enter_context(closing(connect(url))) for _ in holes]
        typists = [partial(type_into, *pair) for pair in zip(remotes, holes, strict=True)]
        http = stack.enter_context(httpx2.Client(base_url=url, trust_env=False))
        [model] = http.get("/v1/models").json()["data"]
        yield Side(typists, partial(count_passes, http), model["id"])


def llama_side(url: str, holes: Sequence[Task]) -> Side:
    server = LlamaServer(url)
    if (slots := server.count_slots()) < len(holes):
        raise MidspanError(
            f"the llama.cpp server has {slots} slots, and each client needs its own: "
            f"start it with -np {len(holes)} -c {1024 * len(holes)}"
        )

    def type_into(slot: int, hole: Task, typed: int) -> Completion:
        return server.continue_line(
            hole.prompt + hole.canonical_solution[:typed], bool(typed), slot
        )

    return Side([partial(type_into, *pair) for pair in enumerate(holes)])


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


def count_passes(http: httpx2.Client) -> int:
    [count] = re.findall(r"(?m)^midspan_passes_total (\S+)", http.get("/metrics").text)
    return int(float(count))
