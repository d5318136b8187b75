"""`manage.py taskqueue`, in a copy of the example project."""

import json
import re

import pytest

from tests.support.django_shop import create_shop

TASKS = """
    from django.conf import settings
    from django.core.serializers.json import DjangoJSONEncoder


    @task
    def read_settings():
        return [settings.GREETING, DjangoJSONEncoder.is_patched, Order._meta.app_label]
"""


@pytest.fixture
def shop(tmp_path):
    with create_shop(tmp_path / "shop") as shop:
        yield shop


def test_worker_process_is_set_up_by_the_same_script_and_settings(shop, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra" / "production.py").write_text("from settings import *\nGREETING = 'hi'")
    script = shop.directory / "manage.py"
    patch = "from django.core.serializers import json\njson.DjangoJSONEncoder.is_patched = True\n"
    script.write_text(patch + script.read_text())
    shop.append_source("shop/tasks.py", TASKS)
    shop.append_source("urls.py", "raise RuntimeError('Only discovery may import the tasks.')")
    options = ("--settings=production", "--pythonpath", "extra", "--skip-checks")
    enqueue = "from shop.tasks import read_settings; print(read_settings.enqueue().id)"
    task_id = shop.run_manage("shell", "-v0", "-c", enqueue, *options[:-1], cwd=tmp_path)

    unrelated_variables = {"TASKQUEUE_MODULE": "missing", "TASKQUEUE_URL": "sqlite:///other.db"}
    output = shop.run_manage(
        "taskqueue", "process", "-v", *options, cwd=tmp_path, env=unrelated_variables
    )
    assert shop.queue.get_task(int(task_id)).result == ["hi", True, "shop"], output
    assert "read_settings" in output


def test_help_and_exit_codes(shop):
    output = shop.run_manage("taskqueue", "--help")
    assert re.search(r"manage.py taskqueue .*--backend ALIAS.*\n  work ", output, re.DOTALL)
    output = shop.run_manage("taskqueue", "work", "--url", "sqlite:///other.db", exit_code=2)
    assert "Omit --url: `manage.py taskqueue` takes the queue" in output
    output = shop.run_manage("taskqueue", "schedule", "pause", "missing", exit_code=1)
    assert "See `manage.py taskqueue schedule list`." in output and "Traceback" not in output


def test_call_command(shop):
    shop.append_source(
        "settings.py",
        """
        TASKS["mail"] = {**TASKS["default"], "OPTIONS": {"app": "mail"}}
        TASKS["dummy"] = {"BACKEND": "django.tasks.backends.dummy.DummyBackend"}
        """,
    )
    output = shop.run_script("""
        import io, json
        from django.core.management import CommandError, call_command
        from django.db import connection
        from django.test.utils import setup_test_environment

        def call(*arguments, **options):
            stdout = io.StringIO()
            try:
                call_command("taskqueue", *arguments, stdout=stdout, **options)
            except CommandError as error:
                return f"{error.returncode}: {error}"
            return stdout.getvalue()

        outputs = {
            "add": call("add", "--backend", "mail", "--", "-name"),
            "mail": call("list", "--json", backend="mail", verbosity=0),
            "default": call("list", "--json"),
            "help": call("work", "--help"),
            "module": call("status", "-m", "shop.tasks"),
            "unknown": call("status", backend="missing"),
            "dummy": call("status", backend="dummy"),
            "health": call("health", "--max-age", "0.000001s", backend="mail"),
        }
        connection.close()
        connection.settings_dict["NAME"] = "other.db"
        call("install")
        call("add", "shop.tasks.send_receipt")
        outputs["changed"] = call("process")
        setup_test_environment()
        outputs["test"] = call("process")
        print(json.dumps(outputs))
    """)
    outputs = json.loads(output.splitlines()[-1])
    assert "-name" in outputs["mail"] and "-name" not in outputs["default"], outputs
    assert "--concurrency" in outputs["help"] and "--url" not in outputs["help"]
    assert outputs["module"].startswith("2: Omit --module")
    assert outputs["unknown"].endswith("Pass --backend one of: default, mail, dummy.")
    assert re.match("1: .*dummy", outputs["dummy"])
    assert outputs["health"] == "1: `health` exited with code 1."
    assert outputs["changed"].startswith("1: ") and "DATABASES was changed" in output
    assert outputs["test"].endswith("Call taskqueue.testing.run_all.")


def test_reload_survives_an_error_and_in_process_runs_the_task_here(shop):
    source = "\nimport os\n@task\ndef get_pid():\n    return os.getpid()\n"
    worker = shop.start_manage("taskqueue", "work", "--reload")
    shop.wait_until(lambda: shop.queue.admin.overview().workers, "the worker to start")
    tasks_path = shop.directory / "shop" / "tasks.py"
    original_source = tasks_path.read_text()
    tasks_path.write_text("def (")
    shop.wait_until(lambda: "Waiting for a change" in worker.output, "the worker to fail")
    tasks_path.write_text(original_source + source)
    shop.wait_for_status("completed", shop.queue.add_task("shop.tasks.get_pid"))
    worker.stop()

    task_id = shop.queue.add_task("shop.tasks.get_pid")
    command = shop.start_manage("taskqueue", "process", "--id", task_id, "--in-process")
    command.wait()
    assert shop.queue.get_task(task_id).result == command.pid
