import os

import pytest

from crawl_assets.core.machine_limits import get_cpu_count, get_memory_bytes


@pytest.fixture
def write_cgroup(tmp_path):
    def write(files):
        for name, text in {"membership": "1:name=systemd:/\n0::/system.slice/crawl.service\n", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path, tmp_path / "membership"

    return write


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"system.slice/cpu.max": "400000 100000\n", "system.slice/crawl.service/cpu.max": "max 100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cpu_count_follows_the_quota(write_cgroup, monkeypatch, files, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert get_cpu_count(*write_cgroup(files)) == expected


@pytest.mark.parametrize("name", ["system.slice/crawl.service/memory.max", "memory/memory.limit_in_bytes"])
def test_memory_follows_the_limit(write_cgroup, name):
    assert get_memory_bytes(*write_cgroup({"memory.max": "max\n", name: "1000000\n"})) == 1_000_000
