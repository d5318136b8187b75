import sys

import pytest

from tests.chaos import injector, report
from tests.chaos.checks import find_violations
from tests.chaos.config import ChaosConfig
from tests.chaos.run import run_chaos
from tests.support.servers import start_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the chaos run requires Linux")


@pytest.mark.timeout(300)
def test_invariants_hold_under_faults(own_server, engine_id, tmp_path):
    if engine_id == "generic":
        pytest.skip("the sqlite engine covers the same faults")
    config = ChaosConfig(
        faults=17, tasks=1500, interval=0.2, tolerance=5, worker_roles=("work", "library", "cron")
    )
    summary = report.summarize_run(run_chaos(own_server, config, tmp_path))
    assert not summary["violations"], report.format_summary(summary)
    assert sum(summary["faults"].values()) == config.faults
    assert summary["adds"]["accepted"] >= config.tasks
    assert summary["ledger_entries"] and summary["occurrences_fired"]
    assert not [feature for feature, count in summary["features"].items() if not count]


def run_with_module(module, log_directory, **settings):
    config = ChaosConfig(
        tasks=18,
        scenario_names=["ledger_write"],
        module=f"tests.chaos.{module}",
        **settings,
    )
    with start_server("sqlite") as server:
        return find_violations(run_chaos(server, config, log_directory))


def test_checks_fail_without_fencing(tmp_path):
    violations = run_with_module("unfenced", tmp_path, faults=0, worker_roles=("library",))
    assert "check_exactly_once_writes" in violations


def test_stalled_run_reports_the_stacks_of_each_process(tmp_path, monkeypatch):
    monkeypatch.setattr(injector, "_PROGRESS_TIMEOUT_SECONDS", -1)
    with pytest.raises(TimeoutError, match="No fault was applied") as raised:
        run_with_module("application", tmp_path, faults=1, worker_roles=("work",))
    assert str(raised.value).count("work-0, process") == 2
    assert "most recent call first" in str(raised.value)


def test_checks_fail_without_recovery(tmp_path):
    settings = {"worker_roles": ("library",), "fault_names": ["kill worker"], "drain_timeout": 4}
    violations = run_with_module("unrecovered", tmp_path, faults=1, lease=1, **settings)
    assert {"check_final_statuses", "check_recovery_time"} <= violations.keys()
