"""Left to itself Ray probes outside addresses, so every test that starts it does so where only loopback exists."""

import contextlib
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from jobs import wait_for_output, write_prompts

from penwright.batch.cluster import Pool, Ray, plan_pool

PENWRIGHT = (sys.executable, "-m", "penwright")
HEAD = """
import subprocess, sys, ray
from penwright.batch.cluster import _on_loopback

with _on_loopback():
    address = ray.init("local", num_cpus=1, include_dashboard=False).address_info["gcs_address"]
    subprocess.run([*sys.argv[1:], address], check=True)
assert len(ray._private.state.jobs()) == 2
"""


@pytest.fixture
def isolated():
    """Starts a shell command in a network namespace of its own. All that it starts ends with it."""
    pytest.importorskip("ray.data")
    prefix = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec"]
    try:
        subprocess.run([*prefix, "ip link set lo up"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("Ray is run only in a network namespace with nothing but loopback, and none can be made here.")
    started = []
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as scratch:

        def start(script):
            environment = os.environ | {"RAY_TMPDIR": scratch, "RAY_AUTH_TOKEN": secrets.token_hex()}
            command = [*prefix, f"ip link set lo up; {script}"]
            started.append(
                subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            )
            return started[-1]

        yield start
        for process in started:
            process.kill()
            process.wait()


def descendants(process):
    import psutil

    return psutil.Process(process.pid).children(recursive=True)


def test_ray_resumes_a_job_on_loopback_and_survives_a_killed_actor(isolated, job, command, tmp_path, out):
    source = write_prompts(tmp_path / "in.jsonl", 400)
    source.write_text(source.read_text().replace('"prompt 70"', "oops").replace("prompt 300", "a" * 999))
    options = {"samples": 2, "batch_size": 2, "max_new_tokens": 16}
    alone = job(**options)
    whole = out.read_bytes()
    out.write_bytes(whole[:5000])

    process = isolated(shlex.join([*PENWRIGHT, *command("--workers", 2, "--ray", **options)]))
    wait_for_output(process, out, 20_000)
    titles = {child: " ".join(child.cmdline()) for child in descendants(process)}
    actors = [child for child, title in titles.items() if title.startswith("ray::MapWorker")]
    tables = [Path(f"/proc/{actors[0].pid}/net/{name}").read_text() for name in ("tcp", "tcp6")]
    for actor in actors:
        actor.kill()
    assert out.stat().st_size < len(whole) / 2
    printed, complaints = process.communicate()

    assert (process.returncode, printed, out.read_bytes()) == (2, "", whole)
    told = [line for line in complaints.splitlines() if line.startswith("penwright")]
    assert told == ["penwright: resuming out.jsonl after row 3", *alone.err.splitlines()]
    assert len(actors) == 2
    assert not [title for title in titles.values() if "dashboard.py" in title]
    sockets = [line.split() for table in tables for line in table.splitlines()[1:]]
    assert {local.partition(":")[0][-8:] for _, local, _, state, *_ in sockets if state == "0A"} == {"0100007F"}


def test_a_cluster_that_is_already_running_takes_jobs_in_several_windows(isolated, job, command, tmp_path, out):
    write_prompts(tmp_path / "in.jsonl", 32)
    job(batch_size=1, output="alone.jsonl")
    small_windows = "import penwright.batch, penwright.cli; penwright.batch.cluster._WINDOW_BYTES = 1"
    client = [sys.executable, "-c", f"{small_windows}; penwright.cli.main()", *command("--ray", batch_size=1)]
    process = isolated(shlex.join([sys.executable, "-c", HEAD, *client]))
    complaints = process.communicate()[1]
    assert process.returncode == 0, complaints
    assert out.read_bytes() == (tmp_path / "alone.jsonl").read_bytes()


def test_an_address_where_nobody_listens_is_one_message(isolated, command, out):
    process = isolated(shlex.join([*PENWRIGHT, *command("--ray", "127.0.0.1:6379")]))
    [message] = process.communicate()[1].splitlines()
    assert (process.returncode, "Cannot reach Ray at 127.0.0.1:6379" in message, out.exists()) == (2, True, False)


def test_a_local_ray_gets_only_the_cores_that_this_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    monkeypatch.setattr("penwright.batch.cluster._on_loopback", contextlib.nullcontext)
    Ray()._connect(ray := mock.Mock(), contextlib.ExitStack())
    assert ray.init.call_args.kwargs["num_cpus"] == 1


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "needs_cpu", "pool"),
    [
        ([{"CPU": 8}], None, "auto", False, Pool(8, 1, 0)),
        ([{"CPU": 8}], 3, "auto", False, Pool(3, 2, 0)),
        ([{"CPU": 6}, {"CPU": 6}, {}], 3, "cpu", False, Pool(3, 3, 0)),
        ([{}], 5, "auto", False, Pool(5, 1, 0)),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1}], None, "auto", False, Pool(3, 1, 1)),
        ([{"CPU": 8, "GPU": 2}], None, "auto", True, Pool(8, 1, 0)),
        ([{"CPU": 8}], 4, "cuda", False, Pool(4, 1, 1)),
    ],
)
def test_actors_fill_the_machines(nodes, workers, device, needs_cpu, pool):
    assert plan_pool(nodes, workers, device, needs_cpu) == pool


@pytest.mark.parametrize(
    ("flags", "changes", "complaint"),
    [
        (["--ray"], {}, "the 'ray' extra"),
        (["--ray"], {"output": None}, "--ray needs"),
        (["--ray"], {"output": "-"}, "--ray needs"),
        (["--ray", "ray://localhost:10001"], {}, "HOST:PORT"),
        (["--ray"], {"workers": 0}, "workers=0"),
        (["--ray"], {"device": "cuda:1"}, "its own GPU"),
        ([], {"workers": 2}, "only together with --ray"),
    ],
)
def test_a_mistake_is_one_message(job, out, monkeypatch, flags, changes, complaint):
    # Without Ray, no slip in these checks can start it.
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setitem(sys.modules, "ray.data", None)
    outcome = job(*flags, **changes)
    assert (outcome.status, outcome.err.count("\n"), complaint in outcome.err, out.exists()) == (2, 1, True, False)
