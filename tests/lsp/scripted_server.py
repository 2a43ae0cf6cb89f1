"""The real server with a scripted engine: `python scripted_server.py SCRIPT.json`.

The script is a list of rules. The first that matches answers; with none, the answer is empty.

    after            text that the prefix ends with
    edit             text that the newest edit has, to make this the rule for one next edit
    before           text that the suffix contains
    model            the model that this rule is for, as an arm of the arena names it
    max_lines        the limit that the request has
    indent           the step that the request has
    text, alternatives, may_go_on, reason, notice, continuations
    delay_s          a call that blocks this long and cannot be cancelled
    loads_s          a call that first loads a further model, in silence for this long
    until_cancelled  a call that returns, empty, only when it is cancelled
    raises           the message of a RuntimeError
    crash            "segfault", or "gil" to hang holding the GIL
    load             true makes this the rule for loading instead: delay_s, raises, fails

Every load and call is appended to the file that $SCRIPTED_CALLS names, as a line of JSON.
Any further arguments are the command that gets a better model ready.
"""

import ctypes
import dataclasses
import json
import os
import signal
import sys
import time
from pathlib import Path

from midspan.core.completion import Completion, Cost, DownloadMessage, Trigger
from midspan.core.errors import MidspanError
from midspan.lsp.stdio import claim_standard_streams

COST = Cost(passes=1, model_ms=2.5)


def record(event, **details):
    if path := os.environ.get("SCRIPTED_CALLS"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, **details}) + "\n")


def misbehave(rule):
    time.sleep(rule.get("delay_s", 0))
    if "raises" in rule:
        raise RuntimeError(rule["raises"])
    if "fails" in rule:
        raise MidspanError(rule["fails"])
    if rule.get("crash") == "segfault":
        signal.raise_signal(signal.SIGSEGV)
    if rule.get("crash") == "gil":
        ctypes.PyDLL(None).sleep(3600)


class ScriptedCompleter:
    description = "scripted"

    def __init__(self, rules, progress):
        self.rules, self.progress = rules, progress

    def complete(self, request, cancel=None):
        record(request.trigger, **dataclasses.asdict(request))
        if request.trigger is Trigger.PREPARE:
            return Completion("")
        if request.next_edit:
            return self.rewrite(request, cancel)
        prefix = request.prefix.replace("\r\n", "\n")
        for rule in self.rules:
            own = {"max_lines": request.max_lines, "indent": request.indent}
            if any(rule.get(name, value) != value for name, value in own.items()):
                continue
            if prefix.endswith(rule.get("after", "")) and rule.get("before", "") in request.suffix:
                return self.follow(rule, cancel)
        return Completion("", reason="The script has no answer here")

    def rewrite(self, request, cancel):
        """As an engine whose model knows no edits does: by the rules alone."""
        from midspan.engine.decoding.rewriting import Rewriter
        from midspan.engine.runner.steps import Meter, run_alone
        from midspan.engine.text.syntax import count_errors

        newest = "\n".join(request.next_edit.history[-1].new)
        for rule in self.rules:
            if rule.get("edit", "\0") in newest and not rule.get("is_spent"):
                rule["is_spent"] = True
                return self.follow(rule, cancel)
        return run_alone(Rewriter(count_errors)(request, Meter()))

    def follow(self, rule, cancel):
        if "loads_s" in rule:
            self.progress(DownloadMessage("Downloading a spare"), 0.25)
            time.sleep(rule["loads_s"])
        misbehave(rule)
        if rule.get("until_cancelled"):
            cancel.wait()
            record("cancelled")
            return Completion("", reason="Cancelled")
        alternatives = tuple(rule.get("alternatives", ()))
        said = {name: rule.get(name, "") for name in ("text", "reason", "notice")}
        said["continuations"] = tuple(map(tuple, rule.get("continuations", ())))
        return Completion(
            **said, alternatives=alternatives, may_go_on="may_go_on" in rule, cost=COST
        )

    def __del__(self):
        record("unload")


def main():
    rules = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    streams = claim_standard_streams()

    def build(settings, progress):
        record("load", model=settings.model, device=settings.device)
        print("Libraries print while they load", flush=True)
        os.write(1, b"and so does native code\n")
        progress(DownloadMessage("Downloading the script"), 0.5)
        own_rules = [rule for rule in rules if rule.get("model", settings.model) == settings.model]
        for rule in own_rules:
            if rule.get("load"):
                misbehave(rule)
        progress("Loading the download", None)
        return ScriptedCompleter([rule for rule in own_rules if not rule.get("load")], progress)

    from midspan.arena import ledger
    from midspan.cli.completers import build_contest
    from midspan.lsp import server

    # Tests must not depend on whether the laptop that runs them is plugged in.
    server.is_on_battery = lambda: "SCRIPTED_ON_BATTERY" in os.environ
    ledger.KEPT_AFTER_S = float(os.environ.get("SCRIPTED_KEPT_AFTER_S", ledger.KEPT_AFTER_S))

    def build_any(settings, progress):
        is_alone = settings.arena == "off"
        return build(settings, progress) if is_alone else build_contest(settings, progress, build)

    server.serve(streams, build_any, upgrade_command=sys.argv[2:])


if __name__ == "__main__":
    main()
