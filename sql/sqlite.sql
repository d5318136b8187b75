-- The tables of taskqueue, schema version 2, for sqlite.

PRAGMA journal_mode = WAL;

CREATE TABLE tasks_schema (
    version INTEGER NOT NULL,
    oldest_code INTEGER NOT NULL,
    PRIMARY KEY (version)
);

CREATE TABLE tasks (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    app VARCHAR(190) DEFAULT 'default' NOT NULL,
    name VARCHAR(190) NOT NULL,
    payload_type VARCHAR(190) DEFAULT 'default' NOT NULL,
    status VARCHAR(16) DEFAULT 'pending' NOT NULL,
    priority INTEGER DEFAULT 0 NOT NULL,
    attempts INTEGER DEFAULT 0 NOT NULL,
    scheduled_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f999', 'now')) NOT NULL,
    expires_at TEXT,
    created_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f999', 'now')) NOT NULL,
    started_at TEXT,
    finished_at TEXT,
    pending_group BIGINT DEFAULT 0,
    sort_key BIGINT DEFAULT 0 NOT NULL,
    pending_expires_at TEXT,
    unique_hash VARCHAR(32),
    runner_id BIGINT,
    claim_token BIGINT,
    attempt_state SMALLINT,
    interrupted SMALLINT DEFAULT 0 NOT NULL,
    cancel_requested SMALLINT DEFAULT 0 NOT NULL,
    lock_hash BIGINT,
    payload_size INTEGER,
    worker_name VARCHAR(190),
    schedule VARCHAR(190),
    scheduled_for TEXT,
    options TEXT,
    progress TEXT,
    unique_key TEXT,
    lock_key TEXT,
    error TEXT,
    result TEXT,
    payload TEXT,
    idempotency_key TEXT,
    pending_lock_hash BIGINT,
    lock_sort_key BIGINT,
    fairness_hash INTEGER,
    is_linked SMALLINT,
    is_retained SMALLINT,
    is_awaited SMALLINT,
    unfinished_count INTEGER,
    failed_count INTEGER,
    retained_count INTEGER,
    next_subtask_ordinal INTEGER,
    cancelled_by BIGINT,
    awaited_signal VARCHAR(190),
    fairness_key TEXT,
    metadata TEXT
);

CREATE INDEX tasks_by_expiry ON tasks (app, pending_expires_at) WHERE pending_expires_at IS NOT NULL;

CREATE INDEX tasks_by_finish ON tasks (app, status, finished_at) WHERE finished_at IS NOT NULL;

CREATE INDEX tasks_by_lock_key ON tasks (pending_lock_hash, lock_sort_key, scheduled_at, id) WHERE pending_lock_hash IS NOT NULL;

CREATE INDEX tasks_by_pending_group ON tasks (app, pending_group, sort_key, scheduled_at, id) WHERE pending_group IS NOT NULL AND finished_at IS NULL;

CREATE INDEX tasks_by_route ON tasks (app, pending_group, name, payload_type, sort_key, scheduled_at, id) WHERE pending_group < 2;

CREATE INDEX tasks_by_runner ON tasks (app, runner_id) WHERE runner_id IS NOT NULL;

CREATE INDEX tasks_by_schedule ON tasks (app, schedule, id) WHERE schedule IS NOT NULL;

CREATE UNIQUE INDEX tasks_by_unique ON tasks (unique_hash) WHERE unique_hash IS NOT NULL;

CREATE TRIGGER IF NOT EXISTS tasks_normalize_times AFTER INSERT ON tasks
WHEN NEW.payload_size IS NULL
BEGIN
    UPDATE tasks SET
        scheduled_at = CASE
            WHEN NEW.scheduled_at IS NULL OR NEW.scheduled_at GLOB '????-??-?? ??:??:??.???[0-9][0-9][0-9]' THEN NEW.scheduled_at
            ELSE coalesce(
                CASE WHEN NEW.scheduled_at GLOB '*[^0-9.]*' OR NEW.scheduled_at + 0 BETWEEN 2000000 AND 5373484
                THEN strftime('%Y-%m-%d %H:%M:%f000', NEW.scheduled_at)
                ELSE strftime('%Y-%m-%d %H:%M:%f000', NEW.scheduled_at, 'unixepoch') END,
                RAISE(ABORT, 'scheduled_at is not a time: write it as 2030-01-31 23:59:00, in UTC'))
            END,
        expires_at = CASE
            WHEN NEW.expires_at IS NULL OR NEW.expires_at GLOB '????-??-?? ??:??:??.???[0-9][0-9][0-9]' THEN NEW.expires_at
            ELSE coalesce(
                CASE WHEN NEW.expires_at GLOB '*[^0-9.]*' OR NEW.expires_at + 0 BETWEEN 2000000 AND 5373484
                THEN strftime('%Y-%m-%d %H:%M:%f000', NEW.expires_at)
                ELSE strftime('%Y-%m-%d %H:%M:%f000', NEW.expires_at, 'unixepoch') END,
                RAISE(ABORT, 'expires_at is not a time: write it as 2030-01-31 23:59:00, in UTC'))
            END
    WHERE id = NEW.id;
END;

CREATE TABLE tasks_history (
    task_id BIGINT NOT NULL,
    claim_token BIGINT NOT NULL,
    attempt INTEGER NOT NULL,
    outcome VARCHAR(16) NOT NULL,
    worker_name VARCHAR(190),
    started_at TEXT,
    finished_at TEXT NOT NULL,
    error TEXT,
    traceback TEXT,
    PRIMARY KEY (task_id, claim_token)
);

CREATE TABLE tasks_logs (
    task_id BIGINT NOT NULL,
    claim_token BIGINT NOT NULL,
    line INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    logged_at TEXT NOT NULL,
    level INTEGER NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (task_id, claim_token, line)
);

CREATE TABLE tasks_leases (
    runner_id BIGINT NOT NULL,
    app VARCHAR(190) NOT NULL,
    worker_name VARCHAR(190) NOT NULL,
    duration_ms BIGINT NOT NULL,
    started_at TEXT NOT NULL,
    renewed_at TEXT NOT NULL,
    selection TEXT,
    PRIMARY KEY (runner_id)
);

CREATE TABLE tasks_locks (
    lock_hash BIGINT NOT NULL,
    app VARCHAR(190) NOT NULL,
    blocked_groups TEXT,
    conflict_marker BIGINT,
    limit_name VARCHAR(190),
    limit_key TEXT,
    holders TEXT,
    start_counts TEXT,
    reservations TEXT,
    check_at TEXT,
    fairness_cursors TEXT,
    owner_task_id BIGINT,
    PRIMARY KEY (lock_hash)
);

CREATE INDEX tasks_by_check ON tasks_locks (app, check_at) WHERE check_at IS NOT NULL;

CREATE TABLE tasks_cursors (
    selection_hash BIGINT NOT NULL,
    app VARCHAR(190) NOT NULL,
    claim_token BIGINT NOT NULL,
    updated_at TEXT NOT NULL,
    positions TEXT NOT NULL,
    PRIMARY KEY (selection_hash)
);

CREATE TABLE tasks_limits (
    bucket_hash BIGINT NOT NULL,
    app VARCHAR(190) NOT NULL,
    name VARCHAR(190) NOT NULL,
    override_count INTEGER,
    limit_key TEXT,
    definitions TEXT,
    PRIMARY KEY (bucket_hash)
);

CREATE TABLE tasks_pauses (
    app VARCHAR(190) NOT NULL,
    payload_type VARCHAR(190) NOT NULL,
    PRIMARY KEY (app, payload_type)
);

CREATE TABLE tasks_schedules (
    app VARCHAR(190) NOT NULL,
    name VARCHAR(190) NOT NULL,
    source TEXT,
    revision BIGINT DEFAULT 0 NOT NULL,
    paused SMALLINT DEFAULT 0 NOT NULL,
    removed_at TEXT,
    next_run_at TEXT,
    last_scheduled_for TEXT,
    last_run_at TEXT,
    last_task_id BIGINT,
    last_status VARCHAR(16),
    definition TEXT NOT NULL,
    PRIMARY KEY (app, name)
);

CREATE INDEX tasks_by_next_run ON tasks_schedules (app, next_run_at) WHERE next_run_at IS NOT NULL;

CREATE TABLE tasks_throttles (
    app VARCHAR(190) NOT NULL,
    name VARCHAR(190) NOT NULL,
    acquired_at TEXT NOT NULL,
    PRIMARY KEY (app, name)
);

CREATE TABLE tasks_hook_calls (
    task_id BIGINT NOT NULL,
    claim_token BIGINT NOT NULL,
    app VARCHAR(190) NOT NULL,
    name VARCHAR(190) NOT NULL,
    payload_type VARCHAR(190) NOT NULL,
    call_count INTEGER NOT NULL,
    runner_id BIGINT,
    held_until TEXT,
    PRIMARY KEY (task_id, claim_token)
);

CREATE TABLE tasks_dependencies (
    id INTEGER NOT NULL,
    task_id BIGINT NOT NULL,
    ordinal INTEGER NOT NULL,
    dependency_id BIGINT NOT NULL,
    kind SMALLINT NOT NULL,
    state SMALLINT NOT NULL,
    PRIMARY KEY (id)
);

CREATE INDEX tasks_by_dependency ON tasks_dependencies (dependency_id, state);

CREATE INDEX tasks_by_dependent ON tasks_dependencies (task_id, ordinal);

CREATE TABLE tasks_propagations (
    task_id BIGINT NOT NULL,
    app VARCHAR(190) NOT NULL,
    next_ordinal INTEGER NOT NULL,
    PRIMARY KEY (task_id)
);

CREATE TABLE tasks_steps (
    task_id BIGINT NOT NULL,
    name VARCHAR(190) NOT NULL,
    kind VARCHAR(16) NOT NULL,
    state VARCHAR(16) NOT NULL,
    created_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f999', 'now')) NOT NULL,
    deadline TEXT,
    result TEXT,
    PRIMARY KEY (task_id, name)
);

CREATE TABLE tasks_signals (
    task_id BIGINT NOT NULL,
    name VARCHAR(190) NOT NULL,
    sent_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f999', 'now')) NOT NULL,
    payload TEXT NOT NULL,
    PRIMARY KEY (task_id, name)
);

CREATE TABLE tasks_statistics (
    id INTEGER NOT NULL,
    app VARCHAR(190) NOT NULL,
    recorded_at TEXT NOT NULL,
    totals TEXT NOT NULL,
    PRIMARY KEY (id)
);

INSERT INTO tasks_schema (version, oldest_code) VALUES (2, 2);
