"""Made-up cgroup folders, laid out as Docker, Kubernetes and systemd lay them out."""

from types import SimpleNamespace

import pytest

from midspan.engine.loading.machine_profile import timed_machine
from midspan.engine.loading.options import Options
from midspan.engine.runner import host
from midspan.engine.runner.backend_config import NATIVE, Hardware
from tests.engine.loading.machines import FAST_CPU, GIB, pretend

V2_STAT = f"anon {GIB}\nfile {3 * GIB}\nshmem 0\n"
V1_STAT = f"rss 0\ntotal_cache {3 * GIB}\ntotal_rss {GIB}\n"


@pytest.fixture
def contain(tmp_path, monkeypatch):
    machine = SimpleNamespace(total=64 * GIB, available=32 * GIB)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("psutil.virtual_memory", lambda: machine)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "CGROUP_ROOT", tmp_path)

    def contain(own, files):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}")

    return contain


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": 4 * GIB, "memory.stat": V2_STAT, "cpu.max": "150000 100000"}),
        (
            "0::/pod/app",
            {"pod/memory.max": 4 * GIB, "pod/memory.stat": V2_STAT, "pod/cpu.max": "2 1"}
            | {"pod/app/memory.max": "max", "pod/app/cpu.max": "max 100000"},
        ),
        (
            "5:cpu,cpuacct:/docker/12\n4:memory:/docker/12\n1:name=systemd:/a:b\n0::/",
            {"memory/memory.limit_in_bytes": 4 * GIB, "memory/memory.stat": V1_STAT}
            | {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000},
        ),
    ],
    ids=["version 2", "a parent's limit", "version 1"],
)
def test_a_container_has_only_its_own_memory_and_cores(contain, own, files):
    pretend(FAST_CPU)
    contain(own, files)
    assert (host.host_memory(), host.usable_cores()) == (("this container", 4 * GIB, 3 * GIB), 2)
    shortage = Hardware.probe("cpu").memory_shortage(NATIVE, 7 * 10**9)
    assert shortage.endswith("this container has 3.0 GiB free")
    assert timed_machine(Options()) is None, "what was measured outside must not count"


def test_without_limits_the_machines_own_count(contain):
    expected = ("this machine", 64 * GIB, 32 * GIB), 16
    assert (host.host_memory(), host.usable_cores()) == expected
    files = {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/memory.stat": V1_STAT}
    contain("4:memory:/\n1:cpu:/", files | {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 9})
    assert (host.host_memory(), host.usable_cores()) == expected
