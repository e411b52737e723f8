"""Sweeps on a real Dask cluster, whose worker processes these tests start on loopback."""

import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from test_sweeps import CONSENSUS, PHASE, SQUARING, close, shares, spread, sweep

import dia
import dia_runtime
from dia.cli import main
from dia.sweeps import cluster, plan, release
from dia.sweeps.tally import Tally

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **LOOPBACK) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_RUNS", 4)


def test_the_command_takes_an_address(client, tmp_path):
    (tmp_path / "m.dia").write_text(CONSENSUS, "utf-8")
    arguments = ["sweep", str(tmp_path / "m.dia"), "--over", "seed=0..9", "--over", "n=3,5", "--observe", "s=spread(μ)"]
    arguments += ["--backend", "numpy", "--out", str(tmp_path / "r.npz")]
    assert main([*arguments, "--scheduler", client.scheduler.address]) == 0
    expected = [[spread(0.1, range(6), n, 2, seed) for n in (3, 5)] for seed in range(9)]
    close(np.load(tmp_path / "r.npz")["s"], np.array(expected))


def test_failures_come_back(client):
    with pytest.warns(RuntimeWarning):
        request = SQUARING, {"a": [1, 1, 1, 1, 1, 2]}, {"top": "max(y[0] for y in μ)"}, "a"
        remote, local = sweep(*request, scheduler=client), sweep(*request)
    assert remote.failures == local.failures and remote.failures[0].values == {"a": 2}
    assert np.array_equal(remote["top"], local["top"], equal_nan=True) and client.status == "running"


def test_workers_draw_the_noise_of_a_local_sweep(client):
    request, how = (CONSENSUS, {"h": [0.1, 0.2]}, {"s": "spread(μ)"}), {"repeat": 9, "map": "sde(attract, 1, h, k)"}
    remote = sweep(*request, **how, scheduler=client)
    local = sweep(*request, **how, noise_seed=remote.noise_seed)
    assert np.array_equal(remote["s"], local["s"]) and np.array_equal(remote.std("s"), local.std("s"))


@pytest.mark.parametrize("killing", [False, True])
def test_the_digits_are_the_local_ones(killing, client, monkeypatch):
    observe = {"share": "clustered(μ)", "mean": "mean(μ)"}
    request = dia.load(PHASE, n=12, steps=30), {"β": [1, 4], "seed": range(60)}, observe, ["seed"]
    local = dia.sweep(*request)
    workers, add = client.run(os.getpid), Tally.add
    assert len(workers) == 2 and os.getpid() not in workers.values()

    def add_and_kill(tally, *block):
        add(tally, *block)
        if killing and tally.blocks == 5:
            busiest = max(workers, key=lambda worker: len(client.has_what()[worker]))
            os.kill(workers[busiest], signal.SIGKILL)

    monkeypatch.setattr(Tally, "add", add_and_kill)
    remote = dia.sweep(*request, scheduler=client)
    assert all(np.array_equal(remote[name], local[name]) for name in observe)
    close(remote["share"][1], np.mean([list(shares(4, 12, 2, seed, 30)) for seed in range(60)], axis=0))
    assert len(set(workers) - set(client.nthreads())) == killing


@pytest.mark.parametrize("found", ["no dia", f"dia {release.version()} (source"], ids=["none", "edited"])
def test_a_worker_without_this_dia_is_named(found, tmp_path, monkeypatch):
    if found != "no dia":
        for package in dia, dia_runtime:
            shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
        with (tmp_path / "dia/prelude.dia").open("a") as prelude:
            prelude.write("map attract(μ, x) = 2 * (mean(μ) - x)\n")
    # Without site, a Python doesn't see the checkout that is installed for editing.
    command = [sys.executable, "-S", "-m", "distributed.cli.dask_worker", "--no-nanny", "--host", "127.0.0.1"]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path / "scratch"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), sysconfig.get_path("purelib")])}
    with (
        LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **LOOPBACK) as local,
        Client(local, set_as_default=False) as client,
        subprocess.Popen([*command, local.scheduler_address], env=environment, cwd=tmp_path) as process,
    ):
        try:
            client.wait_for_workers(1, timeout=60)
            (worker,) = client.nthreads()
            for _ in "there at the start", "as if it had joined later":
                with pytest.raises(dia.RunError, match=re.escape(f"the worker at {worker} has {found}")):
                    sweep(CONSENSUS, {"seed": range(9)}, {"s": "spread(μ)"}, scheduler=client, out=tmp_path / "r.npz")
                monkeypatch.setattr(client, "run", lambda *arguments, **options: {})
        finally:
            process.kill()
    assert not list(tmp_path.glob("r.npz*"))


def test_no_scheduler_at_the_address(monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as ours, pytest.raises(dia.InputError, match="can't reach a Dask scheduler at tcp://127"):
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        sweep(CONSENSUS, {}, {"s": "spread(μ)"}, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


@pytest.mark.parametrize("scheduler, message", [(8786, "an address or a Client"), (" ", "empty")])
def test_what_is_no_scheduler(scheduler, message):
    with pytest.raises(dia.InputError, match=message):
        sweep(CONSENSUS, {}, {"s": "spread(μ)"}, scheduler=scheduler)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(dia.InputError, match=r'pip install ".\[cluster\]"'):
        sweep(CONSENSUS, {}, {"s": "spread(μ)"}, scheduler="an address")
