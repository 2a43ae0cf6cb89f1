from types import SimpleNamespace

import pytest

from midspan.engine.runner import host


@pytest.mark.parametrize("is_niced", [False, True])
def test_passes_use_the_cores_that_others_leave_free(monkeypatch, is_niced):
    times, clock = SimpleNamespace(user=0, system=0, nice=0), SimpleNamespace(wall_s=0, own_s=0)
    stopped = SimpleNamespace(monotonic=lambda: clock.wall_s, process_time=lambda: clock.own_s)
    monkeypatch.setattr(host, "time", stopped)
    monkeypatch.setattr(host, "usable_cores", lambda: 4)
    monkeypatch.setattr("psutil.cpu_count", lambda: 4)
    monkeypatch.setattr("psutil.cpu_times", lambda: times)
    monkeypatch.setattr("psutil.Process.nice", lambda self: 19 if is_niced else 0)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    governor, fixed = host.ThreadGovernor(), host.ThreadGovernor(3)

    def count_after(seconds, own=0, others=0, niced=0):
        clock.wall_s += seconds
        clock.own_s += seconds * own
        times.user += seconds * (others if is_niced else others + own)
        times.nice += seconds * (niced + own if is_niced else niced)
        assert fixed.count() == 3
        return governor.count()

    assert count_after(1, own=4) == 4
    assert count_after(1, own=2, others=2) == 2
    assert count_after(1, others=4) == 1
    assert count_after(0.01) == 1
    assert count_after(1, niced=4) == (1 if is_niced else 4)
