"""The statistics of supervised workers."""


def test_crashes_and_timeouts_are_failed_runs(sqlite_project):
    project, options = sqlite_project, {"timeout": 0.3, "max_retries": 0}
    project.add_job({"max_retries": 0}, crash=True)
    project.queue.add_task("async_job", {"gate": "never"}, **options)
    project.run_process_command()
    handlers = {each.name: each for each in project.queue.admin.get_statistics().handlers}
    assert {name: (each.run_count, each.failed_count) for name, each in handlers.items()} == {
        "job": (1, 1),
        "async_job": (1, 1),
    }
    assert handlers["async_job"].median_duration > 0.25
    command = project.start_command("stats", "--period", "2d")
    command.wait()
    assert "async_job\t1\t100%\t" in command.output
