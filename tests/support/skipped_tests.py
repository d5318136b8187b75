"""The tests that an engine can't pass, and why. The docs state each engine's limits."""

# Test names by engine and reason. "name case" selects only the parameter ids that contain `case`.
SKIPPED_TESTS = {
    "pgbouncer": {
        "The server's sessions belong to the pool, not to one client.": [
            "test_a_pooled_connection_that_the_server_closed_is_replaced",
            "test_black_holed_task_transaction_is_rolled_back_and_retried completion",
        ],
        "An Engine that is passed in keeps its prepared statements, which PgBouncer 1.18 breaks.": [
            "test_flask_sends_email_only_for_committed_order",
        ],
        "PgBouncer 1.18 rejects the `options` parameter.": [
            "test_a_follow_up_reaches_its_own_queue url",
            "test_a_follow_up_reaches_its_own_queue connect_args",
        ],
        "There are no wake-ups, since `LISTEN` hears nothing through a pooler. Workers poll.": [
            "test_a_new_task_wakes_a_worker",
            "test_only_an_awaited_task_sends_a_notification",
            "test_notifications_resume_after_listener_connection_is_terminated",
        ],
    },
    "firebird": {
        "The driver can't write a time before 17 November 1858.": [
            "test_minimum_and_maximum_datetimes_are_accepted",
        ],
        "Comparisons ignore trailing spaces, so `a` and `a ` are one app, type or name.": [
            "test_lookalike_apps_are_distinct",
            "test_lookalike_types_and_keys_are_distinct",
            "test_lookalike_names_are_distinct",
            "test_text_matches_literally_and_labels_match_exactly",
            "test_schedules_are_isolated_by_exact_app_and_name",
        ],
        "A literal in SQL has at most 16,383 characters.": [
            "test_corrupt_payload_fails_only_its_task_and_is_preserved",
        ],
        "The client library shuts its connections on SIGINT or SIGTERM, before we can write.": [
            "test_sigint_releases_running_task",
            "test_polling_finds_a_task_that_was_added_by_plain_sql",
            "test_lock_key_is_exclusive_across_workers_processes_and_slots",
        ],
        "Times stop at a tenth of a millisecond.": [
            "test_occurrence_adds_one_task",
            "test_catch_up_fires_occurrences_sequentially",
            "test_catch_up_with_overlap_fires_every_occurrence_at_once",
            "test_retry_preserves_scheduled_for",
            "test_a_paused_schedule_fires_nothing_and_resumes_from_now",
            "test_releases_that_alternate_with_different_expressions_lose_no_run",
        ],
        "A name has at most 31 characters.": [
            "test_database_stores_task_at_every_limit",
        ],
        "The driver raises one class of error for everything.": [
            "test_an_error_can_be_caught_around_a_savepoint",
            "test_every_call_raises_schema_error_before_install",
        ],
        "There is no lock for installs, so racing upgrades each run the migration.": [
            "test_concurrent_upgrades_migrate_once_and_keep_tasks",
        ],
        "The dialect can't drop a connection, so an interrupted transaction keeps its locks.": [
            "test_first_install_resumes_after_any_write",
            "test_stuck_tasks_transaction_is_rolled_back_from_outside library",
        ],
        "The test's own SQL is not Firebird's.": [
            "test_a_manual_consumer_checks_payloads_after_other_reads_and_errors",
            "test_an_idle_check_is_one_query_on_the_index",
            "test_search_results_match_reference_implementation",
            "test_two_prunes_and_a_worker_run_concurrently",
        ],
        "The dialect can't read or set an isolation level, so each transaction is a snapshot.": [
            "test_a_users_engine_works_and_keeps_its_settings",
            "test_twenty_consumers_run_each_task_once",
            "test_task_connection_reads_committed_writes_of_others",
            "test_completion_in_task_transaction_releases_lock_key",
            "test_last_two_dependencies_finish_together",
            "test_dependency_finishes_while_its_dependent_is_added",
            "test_invariants_hold_under_faults",  # Its observer reads in autocommit mode.
        ],
    },
}


def get_skip_reason(engine: str | None, item_name: str) -> str | None:
    function_name, _, parameters = item_name.partition("[")
    for reason, tests in SKIPPED_TESTS.get(engine, {}).items():
        for test in tests:
            name, _, case = test.partition(" ")
            if name == function_name and case in parameters:
                return reason
    return None
