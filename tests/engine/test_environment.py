"""Containers and servers: CPU quotas, forks, and homes that are missing or cannot be written."""

import os
import shlex
import subprocess
import sys

import pytest
from mock_hub import NAME, Hub

from penwright.engine.compiled import kernel_cache
from penwright.engine.cores import usable_cores, usable_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These are Linux's ways.")
V1 = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


def run(script, *, after=None, **variables):
    """`after` is a shell command that first changes the mounts, for this script alone."""
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", script]
    if after:
        prefix = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
        if subprocess.run(shlex.join([*prefix, after]), shell=True, check=False).returncode:
            pytest.skip("No mount namespace can be made here.")
        command = [*prefix, f"{after}; exec {shlex.join(command)}"]
    return subprocess.check_output(command, env=inherited | variables, text=True, timeout=300).split()


def with_groups(root, groups, files):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | ({"proc/self/cgroup": groups} if groups else {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        (None, {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ("2:cpuset:/\n1:cpu,cpuacct:/docker/abc", {V1[0]: "400000", V1[1]: "100000"}, 4),
        ("1:cpu:/\n0::/", {V1[0]: "-1", V1[1]: "100000"}, 16),
    ],
)
def test_the_usable_cores_follow_the_affinity_and_any_quota(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert usable_cores(with_groups(tmp_path, groups, files)) == cores


@pytest.mark.parametrize(
    ("groups", "files", "memory"),
    [
        ("0::/", {"memory.max": "max"}, 1 << 32),
        ("0::/pod/box", {"pod/memory.max": "3000", "pod/box/memory.max": "5000"}, 3000),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "2000"}, 2000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, 1 << 32),
    ],
)
def test_the_usable_memory_follows_any_limit(tmp_path, monkeypatch, groups, files, memory):
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 16)
    assert usable_memory(with_groups(tmp_path, groups, files)) == memory


@pytest.mark.parametrize(("variables", "threads"), [({}, "3"), ({"OMP_NUM_THREADS": "8"}, "8")])
def test_torch_keeps_to_the_usable_cores_unless_told_otherwise(variables, threads):
    script = """
import torch, penwright.engine.cores
torch.set_num_threads(8)
penwright.engine.cores.usable_cores = lambda: 3
import penwright.engine.devices
print(torch.get_num_threads())
"""
    assert run(script, **variables) == [threads]


def test_a_model_that_has_run_on_threads_works_in_a_forked_process(tiny_folder):
    script = f"""
import os, signal, torch, penwright
torch.set_num_threads(2)
model = penwright.load({tiny_folder("gpt2")!r}, backend="compiled")

def work():
    return model.generate("abc", "contrastive", max_new_tokens=9)[0].tokens, torch.ones(1 << 20).sum().item()

expected = work()
if not os.fork():
    signal.alarm(60)
    os._exit(work() != expected)
print(os.wait()[1], torch.get_num_threads())
"""
    assert run(script) == ["0", "2"]


def test_kernels_are_read_from_a_read_only_cache():
    kernel_cache.load()
    cache = shlex.quote(str(kernel_cache._folder().parent))
    script = """
from penwright.engine.compiled import kernel_cache
stats = kernel_cache.load().run.stats
print(len(stats.cache_hits), "__pycache__" in stats.cache_path)
"""
    assert run(script, after=f"mount --bind {cache} {cache}; mount -o remount,bind,ro {cache}") == ["1", "False"]


def test_a_user_without_a_home_starts_no_builder_and_leaves_no_files(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "PENWRIGHT_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.setattr(kernel_cache, "_builders", [])
    monkeypatch.chdir(tmp_path)
    kernel_cache.build_in_background()
    with pytest.warns(UserWarning, match="Set PENWRIGHT_CACHE"), kernel_cache._building(kernel_cache._folder()):
        pass
    assert (kernel_cache._builders, list(tmp_path.iterdir())) == ([], [])


def test_a_huge_timeout_for_the_hub_means_none(tiny_folder, tmp_path):
    script = f"from penwright.engine.hub import Repository; print(Repository({NAME!r}, None).commit)"
    with Hub() as hub:
        commit = hub.push(tiny_folder("gpt2"))
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_ETAG_TIMEOUT": str(10**10)}
        assert run(script, **settings) == [commit]
        hub.shutdown()
