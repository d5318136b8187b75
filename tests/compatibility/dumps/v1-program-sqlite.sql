PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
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
	lane BIGINT DEFAULT 0, 
	sort_key BIGINT DEFAULT 0 NOT NULL, 
	ready_type VARCHAR(190), 
	expiry TEXT, 
	unique_hash VARCHAR(32), 
	runner BIGINT, 
	claim BIGINT, 
	open_start SMALLINT, 
	interrupted SMALLINT DEFAULT 0 NOT NULL, 
	cancelling SMALLINT DEFAULT 0 NOT NULL, 
	lock_hash BIGINT, 
	size INTEGER, 
	worker VARCHAR(190), 
	schedule VARCHAR(190), 
	scheduled_for TEXT, 
	options TEXT, 
	progress TEXT, 
	unique_key TEXT, 
	lock_key TEXT, 
	error TEXT, 
	result TEXT, 
	payload TEXT
);
INSERT INTO "tasks" VALUES(1,'default','record','interrupted','pending',0,0,'2027-01-08 20:07:07.997999',NULL,'2027-01-08 20:07:07.997999','2027-01-08 20:07:12.082999',NULL,97230249695327597,0,NULL,NULL,NULL,NULL,NULL,NULL,1,0,NULL,23,'vm:24928',NULL,NULL,NULL,NULL,NULL,NULL,'Its worker (vm:24928) died, or stopped responding for longer than its lease.',NULL,'{"label":"interrupted"}');
INSERT INTO "tasks" VALUES(2,'default','record','delayed','pending',3,1,'2118-12-21 06:00:51.700918',NULL,'2027-01-08 20:07:13.686999','2027-01-08 20:07:13.791999',NULL,0,0,NULL,NULL,NULL,NULL,2353546260543990725,NULL,0,0,263076111239677288,20,'vm:24819',NULL,NULL,'{"backoff":3110400000.0}','[1,3]',NULL,'retry','ValueError: failed',NULL,'{"label":"retrying"}');
INSERT INTO "tasks" VALUES(3,'default','record','delayed','pending',0,0,'2125-08-02 20:07:13.954999',NULL,'2027-01-08 20:07:13.686999','2027-01-08 20:07:13.953999',NULL,0,0,NULL,NULL,NULL,NULL,2353546260543990726,NULL,0,0,NULL,19,'vm:24819',NULL,NULL,NULL,'[1,3]',NULL,NULL,NULL,NULL,'{"label":"snoozed"}');
INSERT INTO "tasks" VALUES(4,'default','record','running','running',0,0,'2027-01-08 20:07:14.000999',NULL,'2027-01-08 20:07:14.000999','2027-01-08 20:07:17.290999',NULL,NULL,0,NULL,NULL,NULL,239922724626878812,239922724626878813,NULL,0,0,271740158535395051,22,'vm:25083',NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{"label":"key holder"}');
INSERT INTO "tasks" VALUES(5,'default','record','running','running',0,1,'2027-01-08 20:07:14.001999',NULL,'2027-01-08 20:07:14.001999','2027-01-08 20:07:17.290999',NULL,NULL,0,NULL,NULL,NULL,239922724626878812,239922724626878813,2,0,0,NULL,24,'vm:25083',NULL,NULL,'{"max_retries":0}',NULL,NULL,NULL,NULL,NULL,'{"label":"at most once"}');
INSERT INTO "tasks" VALUES(6,'default','record','running','running',0,0,'2027-01-08 20:07:14.002999',NULL,'2027-01-08 20:07:14.002999','2027-01-08 20:07:17.290999',NULL,NULL,0,NULL,NULL,NULL,239922724626878812,239922724626878813,NULL,0,1,NULL,28,'vm:25083',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"cancel requested"}');
INSERT INTO "tasks" VALUES(7,'default','record','running','pending',0,0,'2027-01-08 20:07:17.299999',NULL,'2027-01-08 20:07:17.299999',NULL,NULL,993122707352072724,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,21,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{"label":"blocked 0"}');
INSERT INTO "tasks" VALUES(8,'default','record','running','pending',-2147483648,0,'2027-01-08 20:07:17.299999',NULL,'2027-01-08 20:07:17.299999',NULL,NULL,993122707352072724,2147483648,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,31,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{"label":"blocked -2147483648"}');
INSERT INTO "tasks" VALUES(9,'default','record','running','pending',5,0,'2027-01-08 20:07:17.303999',NULL,'2027-01-08 20:07:17.303999',NULL,NULL,993122707352072724,-5,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,21,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{"label":"blocked 5"}');
INSERT INTO "tasks" VALUES(10,'default','record','running','pending',2147483647,0,'2027-01-08 20:07:17.303999',NULL,'2027-01-08 20:07:17.303999',NULL,NULL,993122707352072724,-2147483647,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,30,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{"label":"blocked 2147483647"}');
INSERT INTO "tasks" VALUES(11,'default','record','running','pending',-1,0,'2027-01-08 20:07:17.304999',NULL,'2027-01-08 20:07:17.304999',NULL,NULL,993122707352072724,1,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,22,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{"label":"blocked -1"}');
INSERT INTO "tasks" VALUES(12,'default','record','paused','pending',0,0,'2027-01-08 20:07:17.306999',NULL,'2027-01-08 20:07:17.306999',NULL,NULL,752673873904293649,0,NULL,NULL,'a77c1262474149e5e02436b8d9d8313b',NULL,NULL,NULL,0,0,517178145590025848,25,NULL,NULL,NULL,NULL,NULL,'paused','free',NULL,NULL,'{"label":"paused second"}');
INSERT INTO "tasks" VALUES(13,'default','record','paused','pending',1,0,'2027-01-08 20:07:17.306999',NULL,'2027-01-08 20:07:17.306999',NULL,NULL,752673873904293649,-1,NULL,NULL,NULL,NULL,NULL,NULL,0,0,517178145590025848,24,NULL,NULL,NULL,NULL,NULL,NULL,'free',NULL,NULL,'{"label":"paused first"}');
INSERT INTO "tasks" VALUES(14,'billing','record','paused','pending',0,0,'2027-01-08 20:07:17.368999',NULL,'2027-01-08 20:07:17.368999',NULL,NULL,752673873904293649,0,NULL,NULL,'f784e03597e1687a75132f98f9e2b79a',NULL,NULL,NULL,0,0,131056924377670832,25,NULL,NULL,NULL,NULL,NULL,'paused','free',NULL,NULL,'{"label":"paused second"}');
INSERT INTO "tasks" VALUES(15,'billing','record','paused','pending',1,0,'2027-01-08 20:07:17.369999',NULL,'2027-01-08 20:07:17.369999',NULL,NULL,752673873904293649,-1,NULL,NULL,NULL,NULL,NULL,NULL,0,0,131056924377670832,24,NULL,NULL,NULL,NULL,NULL,NULL,'free',NULL,NULL,'{"label":"paused first"}');
INSERT INTO "tasks" VALUES(16,'default','record','ready','pending',0,0,'2027-01-08 20:07:17.562999',NULL,'2027-01-08 20:07:17.562999',NULL,NULL,1,0,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"ready 0"}');
INSERT INTO "tasks" VALUES(17,'default','record','ready','pending',-2147483648,0,'2027-01-08 20:07:17.562999',NULL,'2027-01-08 20:07:17.562999',NULL,NULL,1,2147483648,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,29,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"ready -2147483648"}');
INSERT INTO "tasks" VALUES(18,'default','record','ready','pending',5,0,'2027-01-08 20:07:17.562999',NULL,'2027-01-08 20:07:17.562999',NULL,NULL,1,-5,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"ready 5"}');
INSERT INTO "tasks" VALUES(19,'default','record','ready','pending',2147483647,0,'2027-01-08 20:07:17.562999',NULL,'2027-01-08 20:07:17.562999',NULL,NULL,1,-2147483647,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,28,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"ready 2147483647"}');
INSERT INTO "tasks" VALUES(20,'default','record','ready','pending',-1,0,'2027-01-08 20:07:17.562999',NULL,'2027-01-08 20:07:17.562999',NULL,NULL,1,1,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,20,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"ready -1"}');
INSERT INTO "tasks" VALUES(21,'default','record','ready','pending',4,0,'2027-01-08 19:07:17.576999',NULL,'2027-01-08 20:07:17.576999',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,382780744144035509,17,NULL,NULL,NULL,NULL,NULL,NULL,'due',NULL,NULL,'{"label":"due 4"}');
INSERT INTO "tasks" VALUES(22,'default','record','ready','pending',0,0,'2027-01-08 20:07:17.577999','2027-01-08 19:07:17.577999','2027-01-08 20:07:17.577999',NULL,NULL,1,0,'ready','2027-01-08 19:07:17.577999',NULL,NULL,NULL,NULL,0,0,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"expired"}');
INSERT INTO "tasks" VALUES(23,'default','record','delayed','pending',2,0,'2999-01-01 00:00:00.000000',NULL,'2027-01-08 20:07:17.578999',NULL,NULL,0,0,NULL,NULL,'d15ff67c8bec128b5c4310121825976b',NULL,NULL,NULL,0,0,NULL,18,NULL,NULL,NULL,NULL,NULL,'future',NULL,NULL,NULL,'{"label":"future"}');
INSERT INTO "tasks" VALUES(24,'default','send_invoice','typed','pending',0,0,'2027-01-08 20:07:17.578999',NULL,'2027-01-08 20:07:17.578999',NULL,NULL,1,0,'typed',NULL,NULL,NULL,NULL,NULL,0,0,NULL,112,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"due_at":"2999-01-01T00:00:00Z","amount":"1.10","signature":"AP8=","tags":["a"],"period":"PT3600S","note":null}');
INSERT INTO "tasks" VALUES(25,'default','greet_customer','typed','pending',0,0,'2027-01-08 20:07:17.578999',NULL,'2027-01-08 20:07:17.578999',NULL,NULL,1,0,'typed',NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"customerId":7,"language":"en"}');
INSERT INTO "tasks" VALUES(26,'default','record','ready','pending',3,0,'2027-01-08 20:07:17.586999',NULL,'2027-01-08 20:07:17.586999',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label": "plain SQL 3"}');
CREATE TABLE tasks_history (
	task_id BIGINT NOT NULL, 
	claim BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	outcome VARCHAR(16) NOT NULL, 
	worker VARCHAR(190), 
	started_at TEXT, 
	finished_at TEXT NOT NULL, 
	error TEXT, 
	traceback TEXT, 
	PRIMARY KEY (task_id, claim)
);
INSERT INTO "tasks_history" VALUES(2,2353546260543990725,1,'failed','vm:24819','2027-01-08 20:07:13.791999','2027-01-08 20:07:13.933999','ValueError: failed','Traceback (most recent call last):
  File "tests/compatibility/version_1_program.py", line 82, in fail_or_snooze
    raise Snooze(timedelta(days=36_000)) if payload["label"] == "snoozed" else ValueError("failed")
ValueError: failed
');
INSERT INTO "tasks_history" VALUES(1,3245040378050733317,1,'interrupted','vm:24928','2027-01-08 20:07:12.082999','2027-01-08 20:07:13.973999','Its worker (vm:24928) died, or stopped responding for longer than its lease.',NULL);
CREATE TABLE tasks_leases (
	runner BIGINT NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	worker VARCHAR(190) NOT NULL, 
	milliseconds BIGINT NOT NULL, 
	started_at TEXT NOT NULL, 
	renewed_at TEXT NOT NULL, 
	PRIMARY KEY (runner)
);
INSERT INTO "tasks_leases" VALUES(239922724626878812,'default','vm:25083',1000,'2027-01-08 20:07:17.185999','2027-01-08 20:07:17.441999');
CREATE TABLE tasks_locks (
	lock_hash BIGINT NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	claim BIGINT, 
	lanes TEXT, 
	PRIMARY KEY (lock_hash)
);
INSERT INTO "tasks_locks" VALUES(271740158535395051,'default',239922724626878813,'[993122707352072724,-1952785369162085796]');
CREATE TABLE tasks_logs (
	task_id BIGINT NOT NULL, 
	claim BIGINT NOT NULL, 
	line INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	logged_at TEXT NOT NULL, 
	level INTEGER NOT NULL, 
	message TEXT NOT NULL, 
	PRIMARY KEY (task_id, claim, line)
);
INSERT INTO "tasks_logs" VALUES(1,3245040378050733317,0,1,'2027-01-08 20:07:12.090520',20,'started interrupted');
INSERT INTO "tasks_logs" VALUES(2,2353546260543990725,0,1,'2027-01-08 20:07:13.805015',20,'started retrying');
INSERT INTO "tasks_logs" VALUES(3,2353546260543990726,0,1,'2027-01-08 20:07:13.954303',20,'started snoozed');
INSERT INTO "tasks_logs" VALUES(4,239922724626878813,0,1,'2027-01-08 20:07:17.311833',20,'started key holder');
INSERT INTO "tasks_logs" VALUES(6,239922724626878813,0,1,'2027-01-08 20:07:17.324229',20,'started cancel requested');
INSERT INTO "tasks_logs" VALUES(5,239922724626878813,0,1,'2027-01-08 20:07:17.350894',20,'started at most once');
CREATE TABLE tasks_pauses (
	app VARCHAR(190) NOT NULL, 
	payload_type VARCHAR(190) NOT NULL, 
	PRIMARY KEY (app, payload_type)
);
INSERT INTO "tasks_pauses" VALUES('default','interrupted');
INSERT INTO "tasks_pauses" VALUES('default','paused');
INSERT INTO "tasks_pauses" VALUES('billing','paused');
CREATE TABLE tasks_schedules (
	app VARCHAR(190) NOT NULL, 
	name VARCHAR(190) NOT NULL, 
	source TEXT, 
	revision BIGINT DEFAULT 0 NOT NULL, 
	paused SMALLINT DEFAULT 0 NOT NULL, 
	removed_at TEXT, 
	next_run_at TEXT, 
	last_slot TEXT, 
	last_run_at TEXT, 
	last_task_id BIGINT, 
	last_status VARCHAR(16), 
	definition TEXT NOT NULL, 
	PRIMARY KEY (app, name)
);
INSERT INTO "tasks_schedules" VALUES('default','overdue_schedule','module:tests.compatibility.version_1_program',2320943776954282018,0,NULL,'2020-01-01 00:00:00.000000',NULL,NULL,NULL,NULL,'{"allow_overlap":false,"cron":"0 0 1 1 *","timezone":"UTC","start_at":"2020-01-01T00:00:00Z","description":"","enabled":true,"catch_up":false,"expires_after":null,"task":"overdue_schedule","payload":null,"scheduled_in":null,"expires_in":null,"options":{"type":"yearly"}}');
INSERT INTO "tasks_schedules" VALUES('default','kept','file',2689697770078198787,0,NULL,'2999-01-01 00:00:00.000000',NULL,NULL,NULL,NULL,'{"allow_overlap":false,"cron":"0 0 1 1 *","timezone":"UTC","start_at":"2999-01-01T00:00:00Z","description":"","enabled":true,"catch_up":false,"expires_after":null,"task":"record","payload":{"label":"kept"},"scheduled_in":null,"expires_in":null,"options":{}}');
INSERT INTO "tasks_schedules" VALUES('default','paused','file',505029155739198410,1,NULL,NULL,NULL,NULL,NULL,NULL,'{"allow_overlap":false,"cron":"0 0 1 1 *","timezone":"UTC","start_at":"2999-01-01T00:00:00Z","description":"","enabled":true,"catch_up":false,"expires_after":null,"task":"record","payload":{"label":"paused"},"scheduled_in":null,"expires_in":null,"options":{}}');
INSERT INTO "tasks_schedules" VALUES('default','removed','file',1676540153766893966,0,'2027-01-08 20:07:17.557999',NULL,NULL,NULL,NULL,NULL,'{"cron":"0 0 1 1 *","timezone":"UTC","start_at":"2999-01-01T00:00:00Z","kept_run":"2999-01-01T00:00:00Z"}');
CREATE TABLE tasks_schema (
	version INTEGER NOT NULL, 
	oldest_code INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "tasks_schema" VALUES(1,1);
CREATE TABLE tasks_turns (
	app VARCHAR(190) NOT NULL, 
	name VARCHAR(190) NOT NULL, 
	taken_at TEXT NOT NULL, 
	PRIMARY KEY (app, name)
);
CREATE INDEX tasks_by_expiry ON tasks (app, expiry) WHERE expiry IS NOT NULL;
CREATE INDEX tasks_by_finish ON tasks (app, status, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX tasks_by_lane ON tasks (app, lane, sort_key, scheduled_at, id) WHERE lane IS NOT NULL;
CREATE INDEX tasks_by_runner ON tasks (app, runner) WHERE runner IS NOT NULL;
CREATE INDEX tasks_by_schedule ON tasks (app, schedule, id) WHERE schedule IS NOT NULL;
CREATE INDEX tasks_by_type ON tasks (app, ready_type, sort_key, scheduled_at, id) WHERE ready_type IS NOT NULL;
CREATE UNIQUE INDEX tasks_by_unique ON tasks (unique_hash) WHERE unique_hash IS NOT NULL;
CREATE TRIGGER tasks_normalize_times AFTER INSERT ON tasks
WHEN NEW.size IS NULL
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
CREATE INDEX tasks_by_next_run ON tasks_schedules (app, next_run_at) WHERE next_run_at IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tasks',26);
COMMIT;
