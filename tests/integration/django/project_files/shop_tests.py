"""The `shop/tests.py` of the test project, for both `manage.py test` and pytest-django."""

from datetime import timedelta

from asgiref.sync import sync_to_async
from django.db import IntegrityError, transaction
from django.tasks.exceptions import TaskResultDoesNotExist
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django.utils import timezone
from shop import tasks
from shop.models import Order

from taskqueue import InvalidSetting, TaskContextError, TaskFailed, WaitTimeout
from taskqueue.django import get_queue
from taskqueue.testing import advance_time, run_all, run_handler, temporary_database


class QueueAssertions:
    def setUp(self):
        assert get_queue().admin.find() == []  # No earlier test has left a task.

    def test_blocking_and_async_tasks_share_the_test_data(self):
        Order.objects.create(note="existing")
        results = [
            tasks.create_order_atomically.enqueue("a"),
            tasks.create_order_async.enqueue("b"),
        ]
        with self.assertRaises(WaitTimeout):
            get_queue().wait_for_task(int(results[0].id))
        assert run_all(get_queue()).completed == 4
        for result in results:
            result.refresh()
        assert [result.return_value for result in results] == ["a", 3]

    def test_database_error_fails_only_its_task(self):
        result = tasks.create_order.enqueue("a", fails=True)
        assert run_all(get_queue(), raise_errors=False).failed == 1
        assert [each.failure_rate for each in get_queue().admin.get_statistics().handlers] == [1]
        result.refresh()
        assert [each.exception_class for each in result.errors] == [
            tasks.OutOfStock,
            IntegrityError,
        ]
        assert Order.objects.count() == 1


class RollbackTests(QueueAssertions, TestCase):
    def test_rolled_back_enqueue_adds_nothing(self):
        with transaction.atomic():
            result = tasks.echo.enqueue()
            transaction.set_rollback(True)
        with self.assertRaises(TaskResultDoesNotExist):
            result.refresh()

    def test_steps_limits_and_subtasks(self):
        result = tasks.run_workflow.enqueue(7)
        run_all(get_queue())
        result.refresh()
        assert (result.return_value, result.attempts) == ("step 7", 1)
        tasks.run_step_atomically.enqueue()
        with self.assertRaisesMessage(TaskContextError, "atomic=True"):
            run_all(get_queue())

    def test_hooks_use_the_test_transaction(self):
        @get_queue().on_worker_start
        async def copy_orders():
            await Order.objects.acreate(note=f"count {await Order.objects.acount()}")

        Order.objects.create(note="existing")
        tasks.fail_with_async_hook.enqueue()
        tasks.fail_with_blocking_hook.enqueue()
        with transaction.atomic():
            assert run_all(get_queue(), raise_errors=False).failed == 2
            assert Order.objects.filter(note__startswith="failure").count() == 2
            assert Order.objects.filter(note="count 1").exists()
            transaction.set_rollback(True)
        assert Order.objects.count() == 1

    def test_batch_commits_with_its_completion(self):
        get_queue().add_tasks(tasks.create_orders.task({"note": note}) for note in "aab")
        summary = run_all(get_queue(), raise_errors=False)
        assert (summary.completed, summary.failed, Order.objects.count()) == (2, 1, 2)
        with self.assertRaisesMessage(InvalidSetting, "Django's @task"):
            get_queue().batch_handler(tasks.echo)

    def test_time_advances_in_each_test(self):
        self.test_time_advances()
        assert run_handler(tasks.echo, {"second": 2}) == [None, 2, [], {}]

    def test_time_advances(self):
        queue = get_queue()
        tasks.echo.using(run_after=timezone.now() + timedelta(hours=5)).enqueue()
        assert queue.process_pending_tasks().completed == 0
        advance_time(queue, timedelta(days=1))
        assert queue.process_pending_tasks().completed == 2
        assert Order.objects.get().note == "scheduled"

    def test_temporary_database_restores_bind(self):
        queue = get_queue()
        with temporary_database(queue):
            queue.bind("not a URL")
        with self.assertRaises(InvalidSetting):
            queue.bind("not a URL")

    def test_timeout(self):
        result = tasks.run_forever.enqueue()
        run_all(get_queue(), raise_errors=False)
        result.refresh()
        assert [error.exception_class for error in result.errors] == [TaskFailed]

    async def test_async_test(self):
        result = await tasks.create_order_async.aenqueue("a")
        task_id = await get_queue().add_task_async(tasks.echo, {"second": 2})
        await sync_to_async(run_all)(get_queue())
        await result.arefresh()
        assert result.return_value == await Order.objects.acount() == 1
        assert (await get_queue().wait_for_task_async(task_id)).result[1] == 2


class FlushTests(QueueAssertions, TransactionTestCase):
    pass


class NoDatabaseTests(SimpleTestCase):
    def test_queue_is_blocked(self):
        for call in tasks.echo.enqueue, get_queue().admin.counts, lambda: run_all(get_queue()):
            with self.assertRaisesRegex(Exception, "not allowed"):
                call()
