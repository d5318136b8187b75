"""Logging of a database outage."""

import time

from taskqueue._worker.outage import OutageTracker


def test_long_outage_is_reported_once_a_minute(monkeypatch):
    reports = []
    outage = OutageTracker(20, reports.append)
    for second in range(150):
        monkeypatch.setattr(time, "monotonic", lambda second=second: second)
        for source in ("claims", "renewals"):
            outage.report_failure(source, f"second {second}")
    monkeypatch.undo()

    assert reports == ["second 0", "second 60", "second 120"]
