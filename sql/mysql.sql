-- The tables of taskqueue, schema version 2, for mysql.

CREATE TABLE tasks_schema (
    version INTEGER NOT NULL,
    oldest_code INTEGER NOT NULL,
    PRIMARY KEY (version)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks (
    id BIGINT NOT NULL AUTO_INCREMENT,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL DEFAULT 'default',
    name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    payload_type VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL DEFAULT 'default',
    status VARCHAR(16) NOT NULL DEFAULT 'pending',
    priority INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    scheduled_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    expires_at DATETIME(6),
    created_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    started_at DATETIME(6),
    finished_at DATETIME(6),
    pending_group BIGINT DEFAULT 0,
    sort_key BIGINT NOT NULL DEFAULT 0,
    pending_expires_at DATETIME(6),
    unique_hash VARCHAR(32),
    runner_id BIGINT,
    claim_token BIGINT,
    attempt_state SMALLINT,
    interrupted SMALLINT NOT NULL DEFAULT 0,
    cancel_requested SMALLINT NOT NULL DEFAULT 0,
    lock_hash BIGINT,
    payload_size INTEGER,
    worker_name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */,
    schedule VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */,
    scheduled_for DATETIME(6),
    options LONGTEXT,
    progress LONGTEXT,
    unique_key LONGTEXT,
    lock_key LONGTEXT,
    error LONGTEXT,
    result LONGTEXT,
    payload LONGTEXT,
    idempotency_key LONGTEXT,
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
    awaited_signal VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */,
    fairness_key LONGTEXT,
    metadata LONGTEXT,
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE INDEX tasks_by_expiry ON tasks (app, pending_expires_at);

CREATE INDEX tasks_by_lock_key ON tasks (pending_lock_hash, lock_sort_key, scheduled_at, id);

CREATE INDEX tasks_by_route ON tasks (app, pending_group, name, payload_type, sort_key, scheduled_at, id);

CREATE INDEX tasks_by_schedule ON tasks (app, schedule, id);

CREATE INDEX tasks_by_state ON tasks (app, status, finished_at, pending_group, sort_key, scheduled_at, id);

CREATE UNIQUE INDEX tasks_by_unique ON tasks (unique_hash);

CREATE TABLE tasks_history (
    task_id BIGINT NOT NULL,
    claim_token BIGINT NOT NULL,
    attempt INTEGER NOT NULL,
    outcome VARCHAR(16) NOT NULL,
    worker_name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */,
    started_at DATETIME(6),
    finished_at DATETIME(6) NOT NULL,
    error LONGTEXT,
    traceback LONGTEXT,
    PRIMARY KEY (task_id, claim_token)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_logs (
    task_id BIGINT NOT NULL,
    claim_token BIGINT NOT NULL,
    line INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    logged_at DATETIME(6) NOT NULL,
    level INTEGER NOT NULL,
    message LONGTEXT NOT NULL,
    PRIMARY KEY (task_id, claim_token, line)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_leases (
    runner_id BIGINT NOT NULL,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    worker_name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    duration_ms BIGINT NOT NULL,
    started_at DATETIME(6) NOT NULL,
    renewed_at DATETIME(6) NOT NULL,
    selection LONGTEXT,
    PRIMARY KEY (runner_id)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_locks (
    lock_hash BIGINT NOT NULL,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    blocked_groups LONGTEXT,
    conflict_marker BIGINT,
    limit_name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */,
    limit_key LONGTEXT,
    holders LONGTEXT,
    start_counts LONGTEXT,
    reservations LONGTEXT,
    check_at DATETIME(6),
    fairness_cursors LONGTEXT,
    owner_task_id BIGINT,
    PRIMARY KEY (lock_hash)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE INDEX tasks_by_check ON tasks_locks (app, check_at);

CREATE TABLE tasks_cursors (
    selection_hash BIGINT NOT NULL,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    claim_token BIGINT NOT NULL,
    updated_at DATETIME(6) NOT NULL,
    positions LONGTEXT NOT NULL,
    PRIMARY KEY (selection_hash)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_limits (
    bucket_hash BIGINT NOT NULL,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    override_count INTEGER,
    limit_key LONGTEXT,
    definitions LONGTEXT,
    PRIMARY KEY (bucket_hash)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_pauses (
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    payload_type VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    PRIMARY KEY (app, payload_type)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_schedules (
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    source LONGTEXT,
    revision BIGINT NOT NULL DEFAULT 0,
    paused SMALLINT NOT NULL DEFAULT 0,
    removed_at DATETIME(6),
    next_run_at DATETIME(6),
    last_scheduled_for DATETIME(6),
    last_run_at DATETIME(6),
    last_task_id BIGINT,
    last_status VARCHAR(16),
    definition LONGTEXT NOT NULL,
    PRIMARY KEY (app, name)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE INDEX tasks_by_next_run ON tasks_schedules (app, next_run_at);

CREATE TABLE tasks_throttles (
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    acquired_at DATETIME(6) NOT NULL,
    PRIMARY KEY (app, name)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_hook_calls (
    task_id BIGINT NOT NULL,
    claim_token BIGINT NOT NULL,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    payload_type VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    call_count INTEGER NOT NULL,
    runner_id BIGINT,
    held_until DATETIME(6),
    PRIMARY KEY (task_id, claim_token)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_dependencies (
    id BIGINT NOT NULL AUTO_INCREMENT,
    task_id BIGINT NOT NULL,
    ordinal INTEGER NOT NULL,
    dependency_id BIGINT NOT NULL,
    kind SMALLINT NOT NULL,
    state SMALLINT NOT NULL,
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE INDEX tasks_by_dependency ON tasks_dependencies (dependency_id, state);

CREATE INDEX tasks_by_dependent ON tasks_dependencies (task_id, ordinal);

CREATE TABLE tasks_propagations (
    task_id BIGINT NOT NULL,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    next_ordinal INTEGER NOT NULL,
    PRIMARY KEY (task_id)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_steps (
    task_id BIGINT NOT NULL,
    name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    kind VARCHAR(16) NOT NULL,
    state VARCHAR(16) NOT NULL,
    created_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    deadline DATETIME(6),
    result LONGTEXT,
    PRIMARY KEY (task_id, name)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_signals (
    task_id BIGINT NOT NULL,
    name VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    sent_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    payload LONGTEXT NOT NULL,
    PRIMARY KEY (task_id, name)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

CREATE TABLE tasks_statistics (
    id BIGINT NOT NULL AUTO_INCREMENT,
    app VARCHAR(190) CHARACTER SET utf8mb4 /*!80000 COLLATE utf8mb4_0900_bin */ /*M!100200 COLLATE utf8mb4_nopad_bin */ NOT NULL,
    recorded_at DATETIME(6) NOT NULL,
    totals LONGTEXT NOT NULL,
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 ROW_FORMAT=DYNAMIC;

INSERT INTO tasks_schema (version, oldest_code) VALUES (2, 2);
