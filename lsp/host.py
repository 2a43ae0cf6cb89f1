"""What the server watches on its machine: the editor's process, and the battery."""

import contextlib

import psutil


def find_process(process_id: object) -> psutil.Process | None:
    """None also for an editor that cannot be seen from here, as from inside a container."""
    if isinstance(process_id, int) and process_id > 0:
        with contextlib.suppress(psutil.Error, OverflowError):
            return psutil.Process(process_id)
    return None


def has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def is_on_battery() -> bool:
    try:
        battery = psutil.sensors_battery()
    except Exception:  # It is missing on some systems, and fails in many ways on odd drivers.
        return False
    return battery is not None and battery.power_plugged is False
