"""Campaigns on a toy compiler, whose faults are known."""

import json
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache

import pytest

from hwsim import InvalidInput
from hwsim.fuzz import Verdict, fuzz
from hwsim.fuzz import language as tiles
from hwsim.fuzz.campaign import Schedule, run
from hwsim.fuzz.folder import run_into
from hwsim.fuzz.trees import find
from hwsim.fuzz.trials import Campaign, Cause
from hwsim.sandbox import Died, Sandbox, Stage
from tests.fuzz import toy
from tests.fuzz.toy import Toy
from tests.support import cli

TRUNCATION = Cause(Verdict.WRONG_BITS, "f32 to f16")


@cache
def campaign_of(fault, **options):
    return Campaign.of(Toy(fault), **options)


def has_loop(number):
    return bool(find(campaign_of("truncates").program(number), tiles.Loop))


def loop_then_none():
    """The first of two trials in a row."""
    return next(number for number in range(100) if has_loop(number) and not has_loop(number + 1))


def essence(trials):
    return sorted((trial.number, trial.cause) for trial in trials)


def test_wrong_bits_are_shrunk_grouped_and_saved(tmp_path):
    summary = run_into(tmp_path, campaign_of("truncates"), Schedule(trials=4, jobs=1), lambda summary: None)
    (failure,) = summary.failures
    assert (failure["verdict"], failure["cause"]) == TRUNCATION
    assert len(failure["trials"]) > 1
    assert sorted(tmp_path.iterdir()) == [failure["script"].with_suffix(".md"), failure["script"]]
    note, script = (path.read_text() for path in sorted(tmp_path.iterdir()))
    assert "toy 1.0, hwsim" in note
    assert f"hwsim fuzz toy --arch sm_90 --seed 0 --first {failure['trials'][0]} --trials 1" in note
    assert "by 1 to 1 ULP" in note
    assert "hwsim" not in script
    with pytest.raises(AssertionError, match="y0 is wrong"):  # the toy's `launch` leaves the outputs as they were
        exec(script, {"__name__": "__main__"})


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("aborts", (Verdict.CRASH, "Assertion `trips < N' failed.")),
        ("sleeps", (Verdict.HANG, "over 0.5 s")),
        ("declines", (Verdict.DECLINED, "no loops")),
        ("is too new", (Verdict.UNSUPPORTED, "A toy has no PTX.")),
    ],
)
def test_a_campaign_goes_on_whatever_the_compiler_does(fault, cause):
    first, second = fuzz(Toy(fault), first=loop_then_none(), trials=2, shrink=False, timeout=0.5, jobs=1)
    assert (first.cause, second.verdict) == (cause, Verdict.PASSED)
    assert bool(first.reproducer) == cause[0].is_failure


@pytest.mark.long
def test_a_device_that_differs_is_a_failure():
    (trial,) = fuzz(Toy(), trials=1, device=True, shrink=False)
    assert trial.verdict is Verdict.DEVICE_DIFFERS
    assert "for sm_80" in trial.reproducer.note
    with pytest.raises(InvalidInput, match="The GPU is an sm_80"):
        fuzz(Toy(), arch="sm_90", device=True)


@pytest.mark.long
def test_an_interrupted_campaign_goes_on_and_a_finished_one_starts_afresh(tmp_path):
    def summary_of(stop_after=None):
        def on_trial(summary):
            if summary.trials == stop_after:
                raise KeyboardInterrupt

        return run_into(tmp_path, campaign_of("truncates"), Schedule(trials=4, jobs=1), on_trial)

    assert summary_of(stop_after=2).was_interrupted
    (journal,) = tmp_path.glob("*.jsonl")
    whole = journal.read_text()
    journal.write_text(f"nonsense\n{whole}")
    with pytest.raises(InvalidInput, match="damaged. Remove it"):
        summary_of()
    journal.write_text(whole + whole[:20])  # as if it had been killed while it wrote
    resumed, fresh = summary_of(), summary_of()
    assert (resumed.resumed, fresh.resumed, journal.exists()) == (2, 0, False)
    assert (resumed.verdicts, resumed.failures) == (fresh.verdicts, fresh.failures)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["processes", "dask"])
def test_an_executor_changes_no_trial(kind, request):
    if kind == "dask":
        distributed = pytest.importorskip("distributed")
        client = distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
        request.addfinalizer(client.close)
        executor = client.get_executor()
    else:
        executor = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    with executor:
        shared_out = list(fuzz(Toy("truncates"), trials=4, executor=executor, jobs=3))
    alone = list(run(campaign_of("truncates"), Schedule(trials=4, jobs=1)))
    assert essence(shared_out) == essence(alone)
    (first,) = (trial for trial in alone if trial.reproducer)
    assert first.reproducer in [trial.reproducer for trial in shared_out]


@pytest.mark.long
def test_a_sandbox_tells_a_hang_from_a_kill_and_leaves_nothing():
    with closing(Sandbox()) as sandbox:
        with pytest.raises(Died, match="over 0.1 s") as spun:
            sandbox.call(toy.spin, Stage("spinning", 0.1))
        process, folder = sandbox.call(toy.whereabouts)
        os.kill(process, signal.SIGKILL)
        with pytest.raises(Died, match="SIGKILL") as killed:
            sandbox.call(toy.whereabouts)
    assert (spun.value.is_hang, spun.value.was_killed) == (True, False)
    assert (killed.value.is_hang, killed.value.was_killed) == (False, True)
    assert not folder.parent.exists()


@pytest.mark.long
def test_the_commands_exit_status(monkeypatch, tmp_path):
    def command(fault, status):
        monkeypatch.setattr("hwsim.fuzz.trials.compiler_named", lambda name: Toy(fault))
        return cli("fuzz", "toy", "--trials", 2, "--jobs", 1, "--no-shrink", "--json", "--out", tmp_path, status=status)

    assert json.loads(command("", 0))["verdicts"]["passed"] == 2
    assert json.loads(command("truncates", 1))["failures"][0]["script"].startswith(str(tmp_path))
    assert "nothing has been tested" in command("declines all", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tritn", "compiler cannot be 'tritn'. Use 'triton', 'gluon' or 'mosaic'"),
        ("triton --arch sm_70", "Use sm_80 or a later chip"),
        ("mosaic --arch sm_120", "Use sm_90, sm_100 or sm_103"),
        ("triton --trials 0", "trials is 0"),
        ("triton --seed -1", "seed is -1"),
        ("triton --minutes nan", "time limit"),
        ("triton --timeout 0", "timeout is 0"),
        ("triton --without everything", "without cannot be 'everything'"),
        (f"triton --out {__file__}", "Cannot write"),
    ],
)
def test_bad_input_is_named(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in cli("fuzz", *arguments.split(), status=2)
    assert not list(tmp_path.iterdir())
