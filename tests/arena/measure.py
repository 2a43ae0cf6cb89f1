"""The figures in docs/arena.md: `python -m tests.arena.measure calibration|scale`."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

from midspan.arena.log import EventLog
from tests.arena.made_up import made_up_events
from tests.arena.simulation import calibrate

TRIALS = 1000
EVENTS = 1_000_000
EQUAL = {"a": 0, "b": 0}
SPREAD = {"a": 0, "b": 40, "c": 110, "d": 200}


def calibration():
    for ratings, votes in ((EQUAL, 20), (EQUAL, 100), (EQUAL, 1000), (SPREAD, 100), (SPREAD, 2000)):
        print(
            list(ratings.values()), votes, "votes:", calibrate(ratings, votes, TRIALS), flush=True
        )


def scale():
    with tempfile.TemporaryDirectory() as folder:
        log, write_us = EventLog(Path(folder)), np.empty(EVENTS)
        for number, event in enumerate(islice(made_up_events(), EVENTS)):
            started = time.perf_counter()
            log.write(event)
            write_us[number] = 1e6 * (time.perf_counter() - started)
        print("Writing an event, µs at p50 and p99:", np.percentile(write_us, [50, 99]).round())

        started = time.process_time()
        for path in Path(folder).iterdir():
            with path.open() as lines:
                for line in lines:
                    json.loads(line)
        baseline_s = time.process_time() - started

        started = time.perf_counter()
        command = [Path(sys.executable).with_name("midspan"), "arena", "report", folder, "--json"]
        events = json.loads(subprocess.check_output(command))["events"]
        report_s = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = usage.ru_utime + usage.ru_stime
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"Reporting {events:,} events: {report_s:.1f} s, {cpu_s:.1f} s of CPU, {peak_mb:.0f} MB")
    print(f"That is {cpu_s / baseline_s:.1f} times the CPU of json.loads of each line")


if __name__ == "__main__":
    {"calibration": calibration, "scale": scale}[sys.argv[1]]()
