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
INSERT INTO "tasks" VALUES(1,'default','completed','default','completed',0,1,'2027-01-04 23:29:18.292999',NULL,'2027-01-04 23:29:18.292999','2027-01-04 23:29:18.374999','2027-01-04 23:29:18.389999',NULL,0,NULL,NULL,NULL,NULL,933930869840289130,NULL,0,0,NULL,68,'vm:14126',NULL,NULL,NULL,'[1,2]',NULL,NULL,NULL,'{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}','{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}');
INSERT INTO "tasks" VALUES(2,'default','failed','default','failed',0,1,'2027-01-04 23:29:18.399999',NULL,'2027-01-04 23:29:18.399999','2027-01-04 23:29:18.721999','2027-01-04 23:29:18.744999',NULL,0,NULL,NULL,NULL,NULL,4535462789729154394,NULL,0,0,NULL,2,'vm:14126',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: for good',NULL,'{}');
INSERT INTO "tasks" VALUES(3,'default','retrying','default','pending',0,1,'2125-07-23 11:37:37.809748',NULL,'2027-01-04 23:29:18.414999','2027-01-04 23:29:18.745999',NULL,0,0,NULL,NULL,NULL,NULL,4535462789729154395,NULL,0,0,NULL,2,'vm:14126',NULL,NULL,'{"backoff":3110400000.0}',NULL,NULL,NULL,'ValueError: for now',NULL,'{}');
INSERT INTO "tasks" VALUES(4,'default','expired','default','expired',0,0,'2027-01-04 23:29:18.426999','2027-01-04 22:29:18.426999','2027-01-04 23:29:18.426999',NULL,'2027-01-04 23:29:18.696999',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "tasks" VALUES(5,'default','cancelled','default','cancelled',0,0,'2027-01-04 23:29:18.676999',NULL,'2027-01-04 23:29:18.676999',NULL,'2027-01-04 23:29:18.684999',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "tasks" VALUES(6,'default','running','crash','running',0,0,'2027-01-04 23:29:18.777999',NULL,'2027-01-04 23:29:18.777999','2027-01-04 23:29:19.888999',NULL,NULL,0,NULL,NULL,NULL,3232739120564551438,3232739120564551439,NULL,0,0,271740158535395051,2,'vm:14330',NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}');
INSERT INTO "tasks" VALUES(7,'default','locked_out','locked','pending',0,0,'2027-01-04 23:29:18.783999',NULL,'2027-01-04 23:29:18.783999',NULL,NULL,1,0,'locked',NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,2,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}');
INSERT INTO "tasks" VALUES(8,'default','ready','default','pending',5,0,'2027-01-04 23:29:18.796999','2999-01-01 00:00:00.000000','2027-01-04 23:29:18.796999',NULL,NULL,1,-5,'default','2999-01-01 00:00:00.000000','fa3eabc8ad60198ffe22fe6897256d44',NULL,NULL,NULL,0,0,NULL,68,NULL,NULL,NULL,'{"max_retries":1}',NULL,'once',NULL,NULL,NULL,'{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}');
INSERT INTO "tasks" VALUES(9,'default','future','default','pending',0,0,'2999-01-01 00:00:00.000000',NULL,'2027-01-04 23:29:18.803999',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "tasks" VALUES(10,'default','paused','paused','pending',0,0,'2027-01-04 23:29:18.806999',NULL,'2027-01-04 23:29:18.806999',NULL,NULL,1,0,'paused',NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "tasks" VALUES(11,'billing','other_app','default','pending',0,0,'2027-01-04 23:29:18.815999',NULL,'2027-01-04 23:29:18.815999',NULL,NULL,1,0,'default',NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "tasks" VALUES(12,'default','scheduled','reports','pending',0,0,'2027-01-04 23:29:18.873999',NULL,'2027-01-04 23:29:18.873999',NULL,NULL,1,0,'reports',NULL,NULL,NULL,NULL,NULL,0,0,NULL,68,NULL,'nightly',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}');
INSERT INTO "tasks" VALUES(13,'default','plain_sql','default','pending',0,0,'2027-01-04 23:29:18.880999',NULL,'2027-01-04 23:29:18.880999',NULL,NULL,1,0,'default',NULL,NULL,NULL,NULL,NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(14,'default','last','default','pending',0,0,'2027-01-04 23:29:19.906999',NULL,'2027-01-04 23:29:19.906999',NULL,NULL,1,0,'default',NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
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
INSERT INTO "tasks_history" VALUES(2,4535462789729154394,1,'failed','vm:14126','2027-01-04 23:29:18.721999','2027-01-04 23:29:18.744999','Fail: for good','Traceback (most recent call last):
  File "tests/upgrade/make_dumps.py", line 48, in run
    raise Fail("for good")
taskqueue._model.signals.Fail: for good
');
INSERT INTO "tasks_history" VALUES(3,4535462789729154395,1,'failed','vm:14126','2027-01-04 23:29:18.745999','2027-01-04 23:29:18.760999','ValueError: for now','Traceback (most recent call last):
  File "tests/upgrade/make_dumps.py", line 50, in run
    raise ValueError("for now")
ValueError: for now
');
CREATE TABLE tasks_leases (
	runner BIGINT NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	worker VARCHAR(190) NOT NULL, 
	milliseconds BIGINT NOT NULL, 
	started_at TEXT NOT NULL, 
	renewed_at TEXT NOT NULL, 
	PRIMARY KEY (runner)
);
INSERT INTO "tasks_leases" VALUES(3232739120564551438,'default','vm:14330',1000,'2027-01-04 23:29:19.865999','2027-01-04 23:29:19.865999');
CREATE TABLE tasks_locks (
	lock_hash BIGINT NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	claim BIGINT, 
	lanes TEXT, 
	PRIMARY KEY (lock_hash)
);
INSERT INTO "tasks_locks" VALUES(271740158535395051,'default',3232739120564551439,'[]');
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
INSERT INTO "tasks_logs" VALUES(2,4535462789729154394,0,1,'2027-01-04 23:29:18.733553',20,'failed is here');
INSERT INTO "tasks_logs" VALUES(3,4535462789729154395,0,1,'2027-01-04 23:29:18.755077',20,'retrying is here');
CREATE TABLE tasks_pauses (
	app VARCHAR(190) NOT NULL, 
	payload_type VARCHAR(190) NOT NULL, 
	PRIMARY KEY (app, payload_type)
);
INSERT INTO "tasks_pauses" VALUES('default','paused');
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
INSERT INTO "tasks_schedules" VALUES('default','nightly',NULL,2776994233961292721,0,NULL,'2027-01-05 02:00:00.000000',NULL,'2027-01-04 23:29:18.872999',12,NULL,'{"allow_overlap":false,"cron":"0 3 * * *","timezone":"Europe/Paris","start_at":null,"description":"","enabled":true,"catch_up":false,"expires_after":null,"task":"scheduled","payload":{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]},"scheduled_in":null,"expires_in":null,"options":{"type":"reports"}}');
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
INSERT INTO "tasks_turns" VALUES('default','lazy','2027-01-04 23:29:18.876999');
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
                CASE WHEN NEW.scheduled_at GLOB '*[^0-9.]*' THEN strftime('%Y-%m-%d %H:%M:%f000', NEW.scheduled_at)
                ELSE strftime('%Y-%m-%d %H:%M:%f000', NEW.scheduled_at, 'unixepoch') END,
                RAISE(ABORT, 'scheduled_at is not a time: write it as 2030-01-31 23:59:00, in UTC'))
            END,
        expires_at = CASE
            WHEN NEW.expires_at IS NULL OR NEW.expires_at GLOB '????-??-?? ??:??:??.???[0-9][0-9][0-9]' THEN NEW.expires_at
            ELSE coalesce(
                CASE WHEN NEW.expires_at GLOB '*[^0-9.]*' THEN strftime('%Y-%m-%d %H:%M:%f000', NEW.expires_at)
                ELSE strftime('%Y-%m-%d %H:%M:%f000', NEW.expires_at, 'unixepoch') END,
                RAISE(ABORT, 'expires_at is not a time: write it as 2030-01-31 23:59:00, in UTC'))
            END
    WHERE id = NEW.id;
END;
CREATE INDEX tasks_by_next_run ON tasks_schedules (app, next_run_at) WHERE next_run_at IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tasks',15);
COMMIT;
