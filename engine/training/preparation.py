"""Getting a model ready on the user's machine: its download, its audition and its fit.

Each step keeps its result, so a run that was ended goes on where it was.
"""

import math
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import Self, cast

from filelock import FileLock

from midspan.core.auditions import (
    Stage,
    Verdict,
    changed_record,
    fitted_path,
    read_record,
    typing_path,
)
from midspan.core.completion import DownloadMessage, Progress
from midspan.core.errors import MidspanError
from midspan.core.free_memory import release_memory
from midspan.core.privacy import Privacy
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.writer import Drafting
from midspan.engine.driver import cause_of
from midspan.engine.loading.automatic_model import LADDER, choose, is_here, models_for
from midspan.engine.loading.download import TooLargeError
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.machine_profile import Machine, timed_machine
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import DEFAULT_PRESET, Preset, find_preset
from midspan.engine.training.audition import audition, project_holes
from midspan.engine.training.documents import Document, read_documents
from midspan.engine.training.plan import Plan

SCORER_HOLES, SCORER_S, CALIBRATION_HOLES = 1000, 900, 200
HELD_OUT_PERCENT = 30
"""A calibration on one or two files would hold only for those."""
CARD_DRAFTS_S = 600
"""On a CPU, masks save no time beyond what drafts from matching text do, so none are trained."""
DRAFT_TRIAL_HOLES, LEAST_DRAFT_SAVING = 48, 0.03
MOST_FILES, LEAST_FILES, LEAST_CHARS = 1000, 8, 40_000
TOO_LITTLE = f"; its fit waits for a project of {LEAST_FILES} files and {LEAST_CHARS // 1000} kB"
AFTER_TYPING_S = 2.5
MB_PER_S = 12.5
AUDITION_REQUESTS, FIT_REQUESTS, HOST_S = 450, 900, 0.05
"""Each step takes about as long as so many typical requests, with this much host time in each."""


def pending(options: Options, agreed_mb: float, tried: Sequence[str] = ()) -> list[str]:
    """The models that `auto` wants and that are not yet ready, the one for typing first."""
    record = read_record()
    pinned, passed = record.serving
    lost = {*record.at(Stage.TURNED_DOWN), *tried} - passed.keys()
    # A model that passed and is not here was deleted by the user, and must not come back unasked.
    agreed = {one for one in LADDER if find_preset(one).download_mb <= agreed_mb}
    agreed -= record.passed.keys()
    names = (agreed | set(filter(is_here, LADDER))) - lost
    wanted = filter(is_here, [pinned]) if pinned else choose(options, names)
    done = {DEFAULT_PRESET, *record.at(Stage.FITTED)}
    return [one for one in dict.fromkeys(wanted) if one not in done and one not in tried]


def advice(options: Options) -> str:
    """One line about a better model, if there is one to be had."""
    if not (names := pending(options, math.inf)):
        return ""
    name, record = names[0], read_record()
    when = "" if name in (record.pinned, choose(options, names).typing) else ", when you ask"
    does = "tries again" if name in record.at(Stage.UNAVAILABLE) else "gets it ready"
    return f"{name} should answer better here{when}: `midspan models use auto` {does}"


def setbacks(options: Options) -> dict[tuple[str, str], str]:
    """Why the models that `auto` would prefer do not serve, by name and stage."""
    record, typing = read_record(), models_for(options).typing
    failed = record.at(Stage.UNAVAILABLE, Stage.TURNED_DOWN, Stage.NEEDS_FIT)
    better = takewhile(lambda name: name != typing, LADDER)
    preferred = [record.pinned] if record.pinned else better
    found = ((name, failed[name]) for name in preferred if name in failed)
    return {(name, one.stage): f"{name} is {one.stage}: {one.reason}" for name, one in found}


def durations(preset: Preset, machine: Machine) -> str:
    """Estimates, for the user who must decide or wait."""
    request_s = machine.expected_s(preset.parameters) + HOST_S
    drafts_s = CARD_DRAFTS_S if machine.device == "cuda" else 0
    steps = {
        "download at 100 Mbit/s": 0 if is_here(preset.name) else preset.download_mb / MB_PER_S,
        "audition": AUDITION_REQUESTS * request_s,
        "fit to your code": 0 if preset.adapter else FIT_REQUESTS * request_s + drafts_s,
    }
    return ", ".join(f"{math.ceil(s / 60)} min to {step}" for step, s in steps.items() if s)


@dataclass
class Preparation:
    options: Options
    paths: Sequence[Path]
    """Of the user's code."""
    report: Progress
    privacy: Privacy | None = None
    languages_off: Container[str] = ()
    drafts_s: float | None = None
    """By default, drafts are trained only on a card."""

    @contextmanager
    def alone(self) -> Iterator[Self]:
        """Several editors, and a terminal, may all want the same model."""
        self.report("Waiting for any other midspan that prepares a model", None)
        with changed_record():
            typing_path().touch()
        with FileLock(typing_path().with_name("preparing.lock")):
            yield self

    @cached_property
    def files(self) -> list[Document]:
        self.progress("Reading your code", None)
        files = read_documents(self.paths, self.privacy, MOST_FILES)
        return [one for one in files if one.language not in self.languages_off]

    def progress(self, message: str, fraction: float | None) -> None:
        """Every step calls this often, so here is where the work gives way to typing."""
        self.report(message, fraction)
        while not isinstance(message, DownloadMessage) and is_typing():
            time.sleep(AFTER_TYPING_S / 10)

    def prepare_best(self, agreed_mb: float, say: Callable[[str], None] = lambda _: None) -> None:
        """Where a model cannot be had or is turned down, the next best is tried."""
        tried: list[str] = []
        while names := pending(self.options, agreed_mb, tried):
            name = names[0]
            tried.append(name)
            typing, invoked = models_for(self.options)
            is_for_typing = choose(self.options, [name]).typing == name
            rival = typing if is_for_typing else invoked
            if machine := timed_machine(self.options):
                say(f"{name} takes about {durations(find_preset(name), machine)}.")
            verdict = self.prepare(name, DEFAULT_PRESET if rival == name else rival, is_for_typing)
            say(f"{name}: {verdict.stage}.")

    def prepare(self, name: str, rival: str = DEFAULT_PRESET, may_draft: bool = True) -> Verdict:
        options = replace(self.options, model=name, adapter="auto", verify="off", must_pass=True)
        options = replace(options, cache=True, temperature=0.0, follows_on=False)
        try:
            loader = Loader(options, self.progress)
            verdict = loader.verdict or self._audition(loader, rival)
        except (MidspanError, OSError) as error:
            verdict = Verdict(Stage.UNAVAILABLE, str(error))
        keep(name, verdict)
        release_memory()
        if verdict.stage in (Stage.UNAVAILABLE, Stage.TURNED_DOWN):
            return verdict
        return keep(name, self._fit(Loader(options, self.progress), verdict, may_draft))

    def _audition(self, loader: Loader, rival: str) -> Verdict:
        if not loader.checkpoint.is_causal:
            return Verdict(Stage.TURNED_DOWN, "only causal models are auditioned")
        try:
            engine = loader.load()
        except TooLargeError:
            raise
        except MidspanError as error:
            return Verdict(Stage.TURNED_DOWN, str(error))
        other = Loader(replace(loader.options, model=rival, must_pass=False), self.progress).load()
        with closing(project_holes(self.files)) as holes:
            progress = self._titled(f"Auditioning {loader.options.model}")
            return audition(engine, loader.builder(), other, holes, progress)

    def _fit(self, loader: Loader, verdict: Verdict, may_draft: bool) -> Verdict:
        """A failure costs only the gain: the model serves if it does well enough without."""
        options, files, machine = loader.options, self.files, timed_machine(self.options)
        on_card = may_draft and machine is not None and machine.device == "cuda"
        drafts_s = self.drafts_s
        if drafts_s is None:
            drafts_s = CARD_DRAFTS_S if on_card else 0
        fits = {} if loader.builder().scorer else {"scorer": fit_scorer}
        if drafts_s and not loader.preset.adapter:
            fits["drafting"] = fit_drafts
        verdict = replace(verdict, reason=verdict.reason.replace(TOO_LITTLE, ""))
        if fits and (len(files) < LEAST_FILES or sum(len(one.text) for one in files) < LEAST_CHARS):
            return replace(verdict, reason=verdict.reason + TOO_LITTLE)
        for kind, fit in fits.items():
            path = fitted_path(options.model, verdict, kind)
            trial = path.with_suffix(".trial")
            plan = Plan([], trial, options.model, files=files, layout=loader.preset.layout)
            plan = replace(plan, device=options.device, threads=options.threads, budget_s=drafts_s)
            if not plan.state_path.exists():
                trial.unlink(missing_ok=True)
            try:
                fit(plan, self._titled(f"Fitting {options.model}"))
                trial.replace(path)
                verdict = keep(options.model, replace(verdict, stage=Stage.PASSED))
            except Exception as error:  # torch may be missing, or the card full.
                for leftover in (trial, plan.state_path):
                    leftover.unlink(missing_ok=True)
                reason = f"{verdict.reason}; its {kind} fit was dropped: {cause_of(error)}"
                verdict = replace(verdict, reason=reason)
                if verdict.stage == Stage.NEEDS_FIT:
                    return replace(verdict, stage=Stage.TURNED_DOWN)
            release_memory()
        return replace(verdict, stage=Stage.FITTED)

    def _titled(self, title: str) -> Progress:
        return lambda step, done: self.progress(f"{title}: {step[:1].lower()}{step[1:]}", done)


def is_typing() -> bool:
    return abs(time.time() - typing_path().stat().st_mtime) < AFTER_TYPING_S


def keep(name: str, verdict: Verdict) -> Verdict:
    with changed_record() as record:
        record.verdicts[name] = verdict
    return verdict


def fit_scorer(plan: Plan, progress: Progress) -> None:
    from midspan.engine.training.scorer_run import train_scorer  # It imports torch.

    plan = replace(plan, held_out_holes=CALIBRATION_HOLES, held_out_percent=HELD_OUT_PERCENT)
    report = train_scorer(replace(plan, budget_s=SCORER_S, budget_holes=SCORER_HOLES), progress)
    if report.after.loss >= report.before.loss:
        raise MidspanError("it was no better on held-out files")


def fit_drafts(plan: Plan, progress: Progress) -> None:
    """They pay if their rows cost less than the passes that they save."""
    from midspan.engine.training.run import train

    for report in train(plan, progress):
        progress("Training drafts", report.fraction_done)
    release_memory()
    options = Options(plan.model, str(plan.output), plan.device, plan.threads, follows_on=False)
    pipeline, passes = Loader(options, progress).load().pipeline, {True: 0.0, False: 0.0}
    decoder = cast(BlockDecoder, pipeline.decoder)
    sides = {masks: replace(decoder, drafting=Drafting(uses_masks=masks)) for masks in passes}
    with closing(project_holes(plan.split_files()[1])) as holes:
        for index, (request, _) in enumerate(islice(holes, DRAFT_TRIAL_HOLES)):
            progress("Trying the drafts", index / DRAFT_TRIAL_HOLES)
            for masks, side in sides.items():
                decoder.runner.cache.clear()
                cost = replace(pipeline, decoder=side).complete(request).cost
                passes[masks] += cost.passes + decoder.runner.row_cost * cost.rows
    if passes[True] >= (1 - LEAST_DRAFT_SAVING) * passes[False]:
        raise MidspanError("masks saved no time")
