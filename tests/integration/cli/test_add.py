import shlex
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from taskqueue import TaskQueue
from taskqueue._cli import cli, locator
from tests.support.queue_helpers import fail, get_status_and_attempts


@pytest.fixture
def url(tmp_path):
    """The command behaves the same on every database."""
    return f"sqlite:///{tmp_path}/tasks.db"


@pytest.fixture
def add(url):
    def add(arguments, **options):
        command = ["add", "--url", url, *shlex.split(arguments)]
        return CliRunner().invoke(cli, command, catch_exceptions=False, **options)

    return add


def test_add_prints_the_id_and_applies_the_options(add, make_queue):
    queue = make_queue(app="shop")
    result = add(
        """welcome '{"id": 7}' --app shop --type email --priority -2 --unique-key u --lock-key l """
        "--at 2040-01-31T09:00+01:00 --expires-in 1h30m"
    )
    task = queue.get_task(int(result.stdout))
    assert (task.name, task.payload, task.type, task.priority) == (
        "welcome",
        {"id": 7},
        "email",
        -2,
    )
    assert (task.unique_key, task.lock_key) == ("u", "l")
    assert task.scheduled_at == datetime(2040, 1, 31, 8, tzinfo=UTC)
    assert abs(task.expires_at - task.created_at - timedelta(minutes=90)) < timedelta(seconds=1)


def test_retry_options_apply_to_the_task(add, queue):
    task_id = int(add("a --max-retries 1 --backoff 0").stdout)
    queue.process_pending_tasks(fail)
    assert get_status_and_attempts(queue, task_id) == ("failed", 2)


def test_omitted_options_use_the_worker_defaults(add, queue, url):
    task_id = int(add("a").stdout)
    with TaskQueue(url, delete_on_success=True) as worker:
        worker.mark_completed(task_id)
    assert queue.get_task(task_id) is None


def test_a_dash_reads_the_payload_from_standard_input(add, queue):
    task_id = int(add("a -", input='{"type": "é"}').stdout)
    assert queue.get_task(task_id).type == "é"


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("a {oops}", 1, "not JSON"),
        ("a [1]", 1, "JSON object"),
        ("""a '{"n": NaN}'""", 1, "NaN"),
        pytest.param("""a '{"n": %s}'""" % ("[" * 200 + "]" * 200), 1, "100 deep", id="deep"),
        pytest.param("x" * 191, 1, "190", id="long"),
        ("a --max-retries -1", 1, "retries"),
        ("a --at 2040-01-31T09:00", 2, "time zone"),
        ("a --in soon", 2, "duration"),
        ("a --in 1m --at 2040-01-31T09:00Z", 2, "not both"),
        ("a --priorty 1", 2, "--priority"),
        ("", 2, "NAME"),
    ],
)
def test_invalid_input_prints_one_line_and_adds_nothing(add, queue, arguments, code, cause):
    result = add(arguments)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (code, "")
    assert cause in line
    assert queue.get_task(1) is None


def test_missing_schema_error_names_the_file_and_the_install_command(add, tmp_path):
    (line,) = add("a").stderr.splitlines()
    assert str(tmp_path / "tasks.db") in line
    assert "taskqueue install" in line
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["add {}", "schedule add nightly @daily --task {}"])
def test_a_name_without_a_handler_gets_a_warning(make_queue, monkeypatch, command):
    queue = make_queue()
    queue.handler("welcome")(lambda payload: None)
    monkeypatch.setattr(locator, "_find_queue", lambda name: queue)
    handled, unhandled = (
        CliRunner().invoke(cli, [*command.format(name).split(), "-m", "shop"])
        for name in ("welcome", "wellcome")
    )
    assert (handled.exit_code, handled.stderr, unhandled.exit_code) == (0, "", 0)
    assert "no handler here is named 'wellcome'" in unhandled.stderr


def test_add_accepts_deduplication_options(add, queue):
    debounce = "--unique-key k --on-duplicate replace --in 1h --max-delay 1m"
    task_ids = {add(f"""save '{{"n": {n}}}' {debounce}""").stdout for n in (1, 2)}
    task = queue.get_task(int(*task_ids))
    assert task.payload == {"n": 2}
    assert task.scheduled_at - task.created_at < timedelta(minutes=2)

    first_id = add("charge --idempotency-key order:7").stdout
    queue.mark_completed(int(first_id))
    assert add("charge --idempotency-key order:7").stdout == first_id
    assert "without unique_key" in add("save --on-duplicate replace").stderr
