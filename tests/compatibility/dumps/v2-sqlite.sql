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
INSERT INTO "tasks" VALUES(1,'features','record','default','completed',0,1,'2027-01-08 20:08:20.809999',NULL,'2027-01-08 20:08:20.809999','2027-01-08 20:08:21.158999','2027-01-08 20:08:21.208999',NULL,0,NULL,NULL,NULL,192973027547279939,NULL,0,0,NULL,17,'vm:29009','fired','2027-01-01 00:00:00.000000',NULL,NULL,NULL,NULL,NULL,'"fired"','{"label":"fired"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(2,'features','record','default','completed',0,1,'2027-01-08 20:08:20.833999',NULL,'2027-01-08 20:08:20.833999','2027-01-08 20:08:21.158999','2027-01-08 20:08:21.208999',NULL,0,NULL,'08c2904abb12a31e8393d42b286d1216',NULL,192973027547279939,NULL,0,0,NULL,35,'vm:29009',NULL,NULL,'{"delete_on_success":false}',NULL,NULL,NULL,NULL,'"idempotent"','{"label":"idempotent","tenant":"a"}','once',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"request":"é"}');
INSERT INTO "tasks" VALUES(3,'features','record','default','completed',0,1,'2027-01-08 20:08:20.834999',NULL,'2027-01-08 20:08:20.834999','2027-01-08 20:08:21.158999','2027-01-08 20:08:21.208999',NULL,-1756872261,NULL,NULL,NULL,192973027547279939,NULL,0,0,NULL,31,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"fair a"','{"label":"fair a","tenant":"a"}',NULL,NULL,NULL,1756872261,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'a',NULL);
INSERT INTO "tasks" VALUES(4,'features','record','default','completed',0,1,'2027-01-08 20:08:20.835999',NULL,'2027-01-08 20:08:20.835999','2027-01-08 20:08:21.158999','2027-01-08 20:08:21.208999',NULL,-1756872261,NULL,NULL,NULL,192973027547279939,NULL,0,0,NULL,31,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"fair a"','{"label":"fair a","tenant":"a"}',NULL,NULL,NULL,1756872261,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'a',NULL);
INSERT INTO "tasks" VALUES(5,'features','record','default','completed',0,1,'2027-01-08 20:08:20.835999',NULL,'2027-01-08 20:08:20.835999','2027-01-08 20:08:21.112999','2027-01-08 20:08:21.136999',NULL,-1908338682,NULL,NULL,NULL,192973027547279938,NULL,0,0,NULL,31,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"fair b"','{"label":"fair b","tenant":"a"}',NULL,NULL,NULL,1908338682,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'b',NULL);
INSERT INTO "tasks" VALUES(6,'features','rate_limited','default','completed',0,1,'2027-01-08 20:08:20.848999',NULL,'2027-01-08 20:08:20.848999','2027-01-08 20:08:21.158999','2027-01-08 20:08:21.245999',NULL,-1756872261,NULL,NULL,NULL,192973027547279939,NULL,0,0,NULL,35,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"rate first","tenant":"a"}',NULL,NULL,NULL,1756872261,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'a',NULL);
INSERT INTO "tasks" VALUES(7,'features','rate_limited','default','pending',0,0,'2027-01-08 20:08:20.848999',NULL,'2027-01-08 20:08:20.848999',NULL,NULL,1,-1908338682,NULL,NULL,NULL,NULL,NULL,0,0,NULL,36,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"rate second","tenant":"a"}',NULL,NULL,NULL,1908338682,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'b',NULL);
INSERT INTO "tasks" VALUES(8,'features','approve_order','default','pending',0,0,'2027-01-08 20:08:21.204999',NULL,'2027-01-08 20:08:20.849999','2027-01-08 20:08:21.158999',NULL,4,0,NULL,NULL,NULL,192973027547279939,NULL,0,0,51650980037526413,14,'vm:29009',NULL,NULL,NULL,NULL,NULL,'order',NULL,NULL,'{"order_id":7}',NULL,51650980037526413,0,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'second',NULL,NULL);
INSERT INTO "tasks" VALUES(9,'features','record','default','pending',0,0,'2027-01-08 20:08:20.865999',NULL,'2027-01-08 20:08:20.865999',NULL,NULL,248995399564870279,0,NULL,NULL,NULL,NULL,NULL,0,0,51650980037526413,36,NULL,NULL,NULL,NULL,NULL,NULL,'order',NULL,NULL,'{"label":"after order","tenant":"a"}',NULL,51650980037526413,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(10,'features','sleep','default','pending',0,0,'2125-08-02 20:08:21.177999',NULL,'2027-01-08 20:08:20.866999','2027-01-08 20:08:21.158999',NULL,0,0,NULL,NULL,NULL,192973027547279939,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(11,'features','run_subtasks','default','pending',0,0,'2027-01-08 20:08:21.204999',NULL,'2027-01-08 20:08:20.867999','2027-01-08 20:08:21.158999',NULL,3,0,NULL,NULL,NULL,192973027547279939,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,1,2,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(12,'features','record','default','pending',0,0,'2027-01-08 20:08:20.891999',NULL,'2027-01-08 20:08:20.891999',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,34,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"dependent","tenant":"a"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(13,'features','record','default','completed',0,1,'2027-01-08 20:08:21.178999',NULL,'2027-01-08 20:08:21.178999','2027-01-08 20:08:21.275999','2027-01-08 20:08:21.289999',NULL,0,NULL,NULL,NULL,192973027547279940,NULL,0,0,NULL,25,'vm:29009',NULL,NULL,'{"delete_on_success":true}',NULL,NULL,NULL,NULL,'"first subtask"','{"label":"first subtask"}',NULL,NULL,NULL,NULL,1,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(14,'features','record','later','pending',0,0,'2027-01-08 20:08:21.179999',NULL,'2027-01-08 20:08:21.179999',NULL,NULL,1,0,NULL,NULL,NULL,1583973003881476108,NULL,0,0,NULL,26,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"second subtask"}',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(15,'features','concurrency_limited','limited','running',0,0,'2027-01-08 20:08:21.546999',NULL,'2027-01-08 20:08:21.546999','2027-01-08 20:08:23.461999',NULL,NULL,0,NULL,NULL,39502764424133443,39502764424133444,NULL,0,0,NULL,38,'vm:29256',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"permit holder","tenant":"a"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(16,'features','concurrency_limited','limited','pending',0,0,'2027-01-08 20:08:21.546999',NULL,'2027-01-08 20:08:21.546999',NULL,NULL,1145458908820039887,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,38,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"permit waiter","tenant":"a"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(17,'features','record','limited','running',0,1,'2027-01-08 20:08:21.547999',NULL,'2027-01-08 20:08:21.547999','2027-01-08 20:08:23.461999',NULL,NULL,0,NULL,NULL,39502764424133443,39502764424133444,2,0,0,NULL,37,'vm:29256',NULL,NULL,'{"max_retries":0}',NULL,NULL,NULL,NULL,NULL,'{"label":"at most once","tenant":"a"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(18,'features','fail_with_hook','hooked','failed',0,1,'2027-01-08 20:08:21.547999',NULL,'2027-01-08 20:08:21.547999','2027-01-08 20:08:23.461999','2027-01-08 20:08:23.570999',NULL,0,NULL,NULL,NULL,39502764424133444,NULL,0,0,NULL,2,'vm:29256',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: failed',NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(19,'features','fail','root','failed',0,1,'2027-01-08 20:08:23.584999',NULL,'2027-01-08 20:08:23.584999','2027-01-08 20:08:23.639999','2027-01-08 20:08:23.692999',NULL,0,NULL,NULL,NULL,1542845875700932761,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: failed',NULL,'{}',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(20,'features','record','default','cancelled',0,0,'2027-01-08 20:08:23.586999',NULL,'2027-01-08 20:08:23.586999',NULL,'2027-01-08 20:08:23.722999',NULL,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'Its dependency 19 ''fail'' failed.',NULL,'{"label":"chain 0","tenant":"a"}',NULL,NULL,NULL,NULL,1,NULL,NULL,0,1,0,NULL,19,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(21,'features','record','default','pending',0,0,'2027-01-08 20:08:23.586999',NULL,'2027-01-08 20:08:23.586999',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"chain 1","tenant":"a"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(22,'features','record','default','pending',0,0,'2027-01-08 20:08:23.587999',NULL,'2027-01-08 20:08:23.587999',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"chain 2","tenant":"a"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(23,'features','record','default','pending',0,0,'2027-01-08 20:08:23.590999',NULL,'2027-01-08 20:08:23.590999',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"label":"chain 3","tenant":"a"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(24,'default','completed','default','completed',0,1,'2027-01-08 20:08:23.770999',NULL,'2027-01-08 20:08:23.770999','2027-01-08 20:08:23.808999','2027-01-08 20:08:23.813999',NULL,0,NULL,NULL,NULL,4317747762802301110,NULL,0,0,NULL,68,'vm:29009',NULL,NULL,NULL,'[1,2]',NULL,NULL,NULL,'{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}','{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(25,'default','failed','default','failed',0,1,'2027-01-08 20:08:23.821999',NULL,'2027-01-08 20:08:23.821999','2027-01-08 20:08:23.852999','2027-01-08 20:08:23.863999',NULL,0,NULL,NULL,NULL,2204547172390072241,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: for good',NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(26,'default','retrying','default','pending',0,1,'2117-01-02 11:10:18.033608',NULL,'2027-01-08 20:08:23.822999','2027-01-08 20:08:23.852999',NULL,0,0,NULL,NULL,NULL,2204547172390072241,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,'{"backoff":3110400000.0}',NULL,NULL,NULL,'ValueError: for now',NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(27,'default','expired','default','expired',0,0,'2027-01-08 20:08:23.823999','2027-01-08 19:08:23.823999','2027-01-08 20:08:23.823999',NULL,'2027-01-08 20:08:23.836999',NULL,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(28,'default','cancelled','default','cancelled',0,0,'2027-01-08 20:08:23.823999',NULL,'2027-01-08 20:08:23.823999',NULL,'2027-01-08 20:08:23.825999',NULL,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(29,'default','running','crash','running',0,0,'2027-01-08 20:08:23.870999',NULL,'2027-01-08 20:08:23.870999','2027-01-08 20:08:24.806999',NULL,NULL,0,NULL,NULL,1130172861394084146,1130172861394084147,NULL,0,0,271740158535395051,2,'vm:29488',NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(30,'default','locked_out','locked','pending',0,0,'2027-01-08 20:08:23.870999',NULL,'2027-01-08 20:08:23.870999',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,2,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}',NULL,271740158535395051,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(31,'default','ready','default','pending',5,0,'2027-01-08 20:08:23.872999','2999-01-01 00:00:00.000000','2027-01-08 20:08:23.872999',NULL,NULL,1,-10737418240,'2999-01-01 00:00:00.000000','dfe0e98b658d4325b218c3729c0434c7',NULL,NULL,NULL,0,0,NULL,68,NULL,NULL,NULL,'{"max_retries":1}',NULL,'once',NULL,NULL,NULL,'{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(32,'default','future','default','pending',0,0,'2999-01-01 00:00:00.000000',NULL,'2027-01-08 20:08:23.873999',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(33,'default','paused','paused','pending',0,0,'2027-01-08 20:08:23.873999',NULL,'2027-01-08 20:08:23.873999',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(34,'billing','other_app','default','pending',0,0,'2027-01-08 20:08:23.884999',NULL,'2027-01-08 20:08:23.884999',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(35,'default','scheduled','reports','pending',0,0,'2027-01-08 20:08:23.893999',NULL,'2027-01-08 20:08:23.893999',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,68,NULL,'nightly',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(36,'default','plain_sql','default','pending',0,0,'2027-01-08 20:08:23.897999',NULL,'2027-01-08 20:08:23.897999',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(37,'default','last','default','pending',0,0,'2027-01-08 20:08:24.815999',NULL,'2027-01-08 20:08:24.815999',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE tasks_cursors (
	selection_hash BIGINT NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	claim_token BIGINT NOT NULL, 
	updated_at TEXT NOT NULL, 
	positions TEXT NOT NULL, 
	PRIMARY KEY (selection_hash)
);
INSERT INTO "tasks_cursors" VALUES(880281755313346110,'features',192973027547279940,'2027-01-08 20:08:21.266999','{"0":{"":15032385536,"api":-1756872261}}');
INSERT INTO "tasks_cursors" VALUES(182509199276234607,'features',1542845875700932761,'2027-01-08 20:08:23.634999','{"0":{"":2147483648}}');
CREATE TABLE tasks_dependencies (
	id INTEGER NOT NULL, 
	task_id BIGINT NOT NULL, 
	ordinal INTEGER NOT NULL, 
	dependency_id BIGINT NOT NULL, 
	kind SMALLINT NOT NULL, 
	state SMALLINT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tasks_dependencies" VALUES(1,12,0,11,0,0);
INSERT INTO "tasks_dependencies" VALUES(2,11,0,13,2,2);
INSERT INTO "tasks_dependencies" VALUES(3,11,1,14,2,0);
INSERT INTO "tasks_dependencies" VALUES(4,20,0,19,0,3);
INSERT INTO "tasks_dependencies" VALUES(5,21,0,20,0,0);
INSERT INTO "tasks_dependencies" VALUES(6,22,0,21,0,0);
INSERT INTO "tasks_dependencies" VALUES(7,23,0,22,0,0);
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
INSERT INTO "tasks_history" VALUES(18,39502764424133444,1,'failed','vm:29256','2027-01-08 20:08:23.461999','2027-01-08 20:08:23.563999','Fail: failed','Traceback (most recent call last):
  File "tests/compatibility/version_2_program.py", line 50, in fail_with_hook
    raise Fail("failed")
taskqueue._model.control_exceptions.Fail: failed
');
INSERT INTO "tasks_history" VALUES(19,1542845875700932761,1,'failed','vm:29009','2027-01-08 20:08:23.639999','2027-01-08 20:08:23.686999','Fail: failed','Traceback (most recent call last):
  File "tests/compatibility/version_2_program.py", line 54, in fail
    raise Fail("failed")
taskqueue._model.control_exceptions.Fail: failed
');
INSERT INTO "tasks_history" VALUES(25,2204547172390072241,1,'failed','vm:29009','2027-01-08 20:08:23.852999','2027-01-08 20:08:23.858999','Fail: for good','Traceback (most recent call last):
  File "tests/compatibility/make_dumps.py", line 62, in run_task
    raise Fail("for good")
taskqueue._model.control_exceptions.Fail: for good
');
INSERT INTO "tasks_history" VALUES(26,2204547172390072241,1,'failed','vm:29009','2027-01-08 20:08:23.852999','2027-01-08 20:08:23.858999','ValueError: for now','Traceback (most recent call last):
  File "tests/compatibility/make_dumps.py", line 64, in run_task
    raise ValueError("for now")
ValueError: for now
');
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
INSERT INTO "tasks_hook_calls" VALUES(18,39502764424133444,'features','fail_with_hook','hooked',1,39502764424133443,NULL);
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
INSERT INTO "tasks_leases" VALUES(39502764424133443,'features','vm:29256',1000,'2027-01-08 20:08:23.331999','2027-01-08 20:08:23.650999','{"types":["limited","hooked"],"names":["record","concurrency_limited","rate_limited","fail_with_hook","fail","approve_order","sleep","run_subtasks"],"task_id":null,"only_unresolved":false,"max_suspect_interruptions":0,"excluded_names":[],"paused_types":[]}');
INSERT INTO "tasks_leases" VALUES(1130172861394084146,'default','vm:29488',1000,'2027-01-08 20:08:24.777999','2027-01-08 20:08:24.777999','{"types":["crash"],"names":null,"task_id":null,"only_unresolved":false,"max_suspect_interruptions":0,"excluded_names":[],"paused_types":[]}');
CREATE TABLE tasks_limits (
	bucket_hash BIGINT NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	name VARCHAR(190) NOT NULL, 
	override_count INTEGER, 
	limit_key TEXT, 
	definitions TEXT, 
	PRIMARY KEY (bucket_hash)
);
INSERT INTO "tasks_limits" VALUES(398878468103926400,'features','api',NULL,NULL,'{"history":[{"name":"api","count":1,"period":3110400000.0,"key":null}],"handler_names":["rate_limited"],"former_handler_names":[]}');
INSERT INTO "tasks_limits" VALUES(988070507431023657,'features','tenant',NULL,NULL,'{"history":[{"name":"tenant","count":1,"period":null,"key":"tenant"}],"handler_names":["concurrency_limited"],"former_handler_names":[]}');
INSERT INTO "tasks_limits" VALUES(77135699233577727,'features','tenant',3,'b',NULL);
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
INSERT INTO "tasks_locks" VALUES(51650980037526413,'features','[248995399564870279]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,8);
INSERT INTO "tasks_locks" VALUES(398878468103926400,'features',NULL,NULL,'api',NULL,NULL,'{"1804032000.0":1}',NULL,'2125-09-25 00:00:00.051001',NULL,NULL);
INSERT INTO "tasks_locks" VALUES(545713903112459783,'features','[1145458908820039887]',39502764424133444,'tenant','a','{"39502764424133444":[39502764424133443,1]}',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks_locks" VALUES(271740158535395051,'default',NULL,NULL,NULL,NULL,'{"1130172861394084147":[1130172861394084146,1]}',NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "tasks_logs" VALUES(25,2204547172390072241,0,1,'2027-01-08 20:08:23.853163',20,'failed is here');
INSERT INTO "tasks_logs" VALUES(26,2204547172390072241,0,1,'2027-01-08 20:08:23.855297',20,'retrying is here');
CREATE TABLE tasks_pauses (
	app VARCHAR(190) NOT NULL, 
	payload_type VARCHAR(190) NOT NULL, 
	PRIMARY KEY (app, payload_type)
);
INSERT INTO "tasks_pauses" VALUES('default','paused');
CREATE TABLE tasks_propagations (
	task_id BIGINT NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	next_ordinal INTEGER NOT NULL, 
	PRIMARY KEY (task_id)
);
INSERT INTO "tasks_propagations" VALUES(20,'features',0);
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
INSERT INTO "tasks_schedules" VALUES('features','fired','file',2486382628891817831,1,NULL,NULL,'2027-01-01 00:00:00.000000','2027-01-08 20:08:20.801999',1,NULL,'{"allow_overlap":false,"cron":"0 0 1 1 *","timezone":"UTC","start_at":"2020-01-01T00:00:00Z","description":"","enabled":true,"catch_up":false,"expires_after":null,"task":"record","payload":{"label":"fired"},"scheduled_in":null,"expires_in":null,"options":{}}');
INSERT INTO "tasks_schedules" VALUES('features','removed','file',422447899102664984,0,'2027-01-08 20:08:20.778999',NULL,NULL,NULL,NULL,NULL,'{"cron":"0 0 1 1 *","timezone":"UTC","start_at":"2020-01-01T00:00:00Z","saved_next_run_at":"2020-01-01T00:00:00Z"}');
INSERT INTO "tasks_schedules" VALUES('default','nightly',NULL,2858448217544279332,0,NULL,'2027-01-09 02:00:00.000000',NULL,'2027-01-08 20:08:23.891999',35,NULL,'{"allow_overlap":false,"cron":"0 3 * * *","timezone":"Europe/Paris","start_at":null,"description":"","enabled":true,"catch_up":false,"expires_after":null,"task":"scheduled","payload":{"z":"café 🐍 \u0000 '' \\ %","a":[18446744073709551617,0.1,null]},"scheduled_in":null,"expires_in":null,"options":{"type":"reports"}}');
CREATE TABLE tasks_schema (
	version INTEGER NOT NULL, 
	oldest_code INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "tasks_schema" VALUES(2,2);
CREATE TABLE tasks_signals (
	task_id BIGINT NOT NULL, 
	name VARCHAR(190) NOT NULL, 
	sent_at TEXT DEFAULT (strftime('%Y-%m-%d %H:%M:%f999', 'now')) NOT NULL, 
	payload TEXT NOT NULL, 
	PRIMARY KEY (task_id, name)
);
INSERT INTO "tasks_signals" VALUES(8,'first','2027-01-08 20:08:20.862999','{"by":"ada"}');
CREATE TABLE tasks_statistics (
	id INTEGER NOT NULL, 
	app VARCHAR(190) NOT NULL, 
	recorded_at TEXT NOT NULL, 
	totals TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tasks_statistics" VALUES(1,'features','2027-01-08 20:08:21.316999','[[["record","default"],[6,6,0,[379,{"0":5,"8":1}],[1746824,{"60":1,"69":1,"71":3,"72":1}]]],[["rate_limited","default"],[1,1,0,[68,{"0":1}],[320872,{"71":1}]]],[["approve_order","default"],[1,0,0,[5369,{"35":1}],[321677,{"71":1}]]],[["sleep","default"],[1,0,0,[264,{"9":1}],[310146,{"70":1}]]],[["run_subtasks","default"],[1,0,0,[26124,{"49":1}],[309433,{"70":1}]]]]');
INSERT INTO "tasks_statistics" VALUES(2,'features','2027-01-08 20:08:23.734999','[[["fail","root"],[1,0,1,[35711,{"52":1}],[65681,{"57":1}]]]]');
INSERT INTO "tasks_statistics" VALUES(3,'default','2027-01-08 20:08:23.817999','[[["completed","default"],[1,1,0,[373,{"12":1}],[38972,{"52":1}]]]]');
INSERT INTO "tasks_statistics" VALUES(4,'default','2027-01-08 20:08:23.869999','[[["failed","default"],[1,0,1,[1833,{"26":1}],[31841,{"51":1}]]],[["retrying","default"],[1,0,1,[478,{"14":1}],[32968,{"51":1}]]]]');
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
INSERT INTO "tasks_steps" VALUES(8,'charge','step','finished','2027-01-08 20:08:21.175999',NULL,'"charge"');
INSERT INTO "tasks_steps" VALUES(8,'first','signal','finished','2027-01-08 20:08:21.176999',NULL,'{"by":"ada"}');
INSERT INTO "tasks_steps" VALUES(8,'second','signal','waiting','2027-01-08 20:08:21.176999',NULL,NULL);
INSERT INTO "tasks_steps" VALUES(10,'sleep','sleep','waiting','2027-01-08 20:08:21.177999','2125-08-02 20:08:21.177999',NULL);
INSERT INTO "tasks_steps" VALUES(11,'subtasks','subtasks','waiting','2027-01-08 20:08:21.199999',NULL,'[0,2]');
CREATE TABLE tasks_throttles (
	app VARCHAR(190) NOT NULL, 
	name VARCHAR(190) NOT NULL, 
	acquired_at TEXT NOT NULL, 
	PRIMARY KEY (app, name)
);
INSERT INTO "tasks_throttles" VALUES('default','lazy','2027-01-08 20:08:23.894999');
CREATE INDEX tasks_by_expiry ON tasks (app, pending_expires_at) WHERE pending_expires_at IS NOT NULL;
CREATE INDEX tasks_by_finish ON tasks (app, status, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX tasks_by_lock_key ON tasks (pending_lock_hash, lock_sort_key, scheduled_at, id) WHERE pending_lock_hash IS NOT NULL;
CREATE INDEX tasks_by_pending_group ON tasks (app, pending_group, sort_key, scheduled_at, id) WHERE pending_group IS NOT NULL AND finished_at IS NULL;
CREATE INDEX tasks_by_route ON tasks (app, pending_group, name, payload_type, sort_key, scheduled_at, id) WHERE pending_group < 2;
CREATE INDEX tasks_by_runner ON tasks (app, runner_id) WHERE runner_id IS NOT NULL;
CREATE INDEX tasks_by_schedule ON tasks (app, schedule, id) WHERE schedule IS NOT NULL;
CREATE UNIQUE INDEX tasks_by_unique ON tasks (unique_hash) WHERE unique_hash IS NOT NULL;
CREATE TRIGGER tasks_normalize_times AFTER INSERT ON tasks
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
CREATE INDEX tasks_by_check ON tasks_locks (app, check_at) WHERE check_at IS NOT NULL;
CREATE INDEX tasks_by_next_run ON tasks_schedules (app, next_run_at) WHERE next_run_at IS NOT NULL;
CREATE INDEX tasks_by_dependency ON tasks_dependencies (dependency_id, state);
CREATE INDEX tasks_by_dependent ON tasks_dependencies (task_id, ordinal);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tasks',38);
COMMIT;
