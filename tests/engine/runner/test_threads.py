from types import SimpleNamespace

from midspan.engine.runner import threads


def test_passes_use_the_cores_that_others_leave_free(monkeypatch):
    times, clock = SimpleNamespace(user=0, system=0, nice=0), SimpleNamespace(wall_s=0, own_s=0)
    stopped = SimpleNamespace(monotonic=lambda: clock.wall_s, process_time=lambda: clock.own_s)
    monkeypatch.setattr(threads, "time", stopped)
    monkeypatch.setattr(threads, "usable_cores", lambda: 4)
    monkeypatch.setattr("psutil.cpu_count", lambda: 4)
    monkeypatch.setattr("psutil.cpu_times", lambda: times)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    governor, fixed = threads.ThreadGovernor(), threads.ThreadGovernor(3)

    def count_after(seconds, own=0, others=0, niced=0):
        clock.wall_s += seconds
        clock.own_s += seconds * own
        times.user += seconds * (own + others)
        times.nice += seconds * niced
        assert fixed.count() == 3
        return governor.count()

    assert count_after(1, own=4) == 4
    assert count_after(1, own=2, others=2) == 2
    assert count_after(1, others=4) == 1
    assert count_after(0.01) == 1
    assert count_after(1, niced=4) == 4
