"""Machines that were never timed, and verdicts that were never earned."""

from midspan.core.auditions import Stage, Verdict, changed_record
from midspan.engine.loading import machine_profile
from midspan.engine.loading.machine_profile import TIMED_STARTS, Machine, topic_of
from midspan.engine.loading.options import Options

GIB = 2**30
SLOW_CPU = Machine(0.08, "cpu", "int8", 16 * GIB)
FAST_CPU = Machine(0.025, "cpu", "int8", 32 * GIB)


def card(gib):
    return Machine(0.008, "cuda", "bfloat16", gib * GIB)


def pretend(machine):
    machine_profile.remember(topic_of(Options()), [machine] * TIMED_STARTS)


def award(*names, stage=Stage.FITTED, fingerprint=""):
    with changed_record() as record:
        record.verdicts |= dict.fromkeys(names, Verdict(stage, "it was awarded", fingerprint))
