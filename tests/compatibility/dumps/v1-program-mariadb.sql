CREATE TABLE `tasks` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL DEFAULT 'default',
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `payload_type` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL DEFAULT 'default',
  `status` varchar(16) NOT NULL DEFAULT 'pending',
  `priority` int(11) NOT NULL DEFAULT 0,
  `attempts` int(11) NOT NULL DEFAULT 0,
  `scheduled_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `expires_at` datetime(6) DEFAULT NULL,
  `created_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `started_at` datetime(6) DEFAULT NULL,
  `finished_at` datetime(6) DEFAULT NULL,
  `lane` bigint(20) DEFAULT 0,
  `sort_key` bigint(20) NOT NULL DEFAULT 0,
  `ready_type` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `expiry` datetime(6) DEFAULT NULL,
  `unique_hash` varchar(32) DEFAULT NULL,
  `runner` bigint(20) DEFAULT NULL,
  `claim` bigint(20) DEFAULT NULL,
  `open_start` smallint(6) DEFAULT NULL,
  `interrupted` smallint(6) NOT NULL DEFAULT 0,
  `cancelling` smallint(6) NOT NULL DEFAULT 0,
  `lock_hash` bigint(20) DEFAULT NULL,
  `size` int(11) DEFAULT NULL,
  `worker` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `schedule` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `scheduled_for` datetime(6) DEFAULT NULL,
  `options` longtext DEFAULT NULL,
  `progress` longtext DEFAULT NULL,
  `unique_key` longtext DEFAULT NULL,
  `lock_key` longtext DEFAULT NULL,
  `error` longtext DEFAULT NULL,
  `result` longtext DEFAULT NULL,
  `payload` longtext DEFAULT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `tasks_by_unique` (`unique_hash`),
  KEY `tasks_by_expiry` (`app`,`expiry`),
  KEY `tasks_by_schedule` (`app`,`schedule`,`id`),
  KEY `tasks_by_state` (`app`,`status`,`finished_at`,`lane`,`sort_key`,`scheduled_at`,`id`),
  KEY `tasks_by_type` (`app`,`ready_type`,`sort_key`,`scheduled_at`,`id`)
) ENGINE=InnoDB AUTO_INCREMENT=27 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks` VALUES (1,'default','record','interrupted','pending',0,0,'2027-01-08 20:07:56.284752',NULL,'2027-01-08 20:07:56.284752','2027-01-08 20:08:04.430947',NULL,97230249695327597,0,NULL,NULL,NULL,NULL,NULL,NULL,1,0,NULL,23,'vm:27523',NULL,NULL,NULL,NULL,NULL,NULL,'Its worker (vm:27523) died, or stopped responding for longer than its lease.',NULL,'{\"label\":\"interrupted\"}');
INSERT INTO `tasks` VALUES (2,'default','record','delayed','pending',3,1,'2125-08-02 20:08:06.556210',NULL,'2027-01-08 20:08:06.193319','2027-01-08 20:08:06.341648',NULL,0,0,NULL,NULL,NULL,NULL,4157567538406251477,NULL,0,0,263076111239677288,20,'vm:27227',NULL,NULL,'{\"backoff\":3110400000.0}','[1,3]',NULL,'retry','ValueError: failed',NULL,'{\"label\":\"retrying\"}');
INSERT INTO `tasks` VALUES (3,'default','record','delayed','pending',0,0,'2125-08-02 20:08:06.612619',NULL,'2027-01-08 20:08:06.193845','2027-01-08 20:08:06.595334',NULL,0,0,NULL,NULL,NULL,NULL,4157567538406251478,NULL,0,0,NULL,19,'vm:27227',NULL,NULL,NULL,'[1,3]',NULL,NULL,NULL,NULL,'{\"label\":\"snoozed\"}');
INSERT INTO `tasks` VALUES (4,'default','record','running','running',0,0,'2027-01-08 20:08:06.891034',NULL,'2027-01-08 20:08:06.891034','2027-01-08 20:08:13.572064',NULL,NULL,0,NULL,NULL,NULL,4295716680552903407,4295716680552903408,NULL,0,0,271740158535395051,22,'vm:28301',NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{\"label\":\"key holder\"}');
INSERT INTO `tasks` VALUES (5,'default','record','running','running',0,1,'2027-01-08 20:08:06.896904',NULL,'2027-01-08 20:08:06.896904','2027-01-08 20:08:13.572064',NULL,NULL,0,NULL,NULL,NULL,4295716680552903407,4295716680552903408,2,0,0,NULL,24,'vm:28301',NULL,NULL,'{\"max_retries\":0}',NULL,NULL,NULL,NULL,NULL,'{\"label\":\"at most once\"}');
INSERT INTO `tasks` VALUES (6,'default','record','running','running',0,0,'2027-01-08 20:08:06.897547',NULL,'2027-01-08 20:08:06.897547','2027-01-08 20:08:13.572064',NULL,NULL,0,NULL,NULL,NULL,4295716680552903407,4295716680552903408,NULL,0,1,NULL,28,'vm:28301',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"cancel requested\"}');
INSERT INTO `tasks` VALUES (7,'default','record','running','pending',0,0,'2027-01-08 20:08:13.613249',NULL,'2027-01-08 20:08:13.613249',NULL,NULL,993122707352072724,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,21,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{\"label\":\"blocked 0\"}');
INSERT INTO `tasks` VALUES (8,'default','record','running','pending',-2147483648,0,'2027-01-08 20:08:13.627112',NULL,'2027-01-08 20:08:13.627112',NULL,NULL,993122707352072724,2147483648,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,31,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{\"label\":\"blocked -2147483648\"}');
INSERT INTO `tasks` VALUES (9,'default','record','running','pending',5,0,'2027-01-08 20:08:13.627983',NULL,'2027-01-08 20:08:13.627983',NULL,NULL,993122707352072724,-5,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,21,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{\"label\":\"blocked 5\"}');
INSERT INTO `tasks` VALUES (10,'default','record','running','pending',2147483647,0,'2027-01-08 20:08:13.628588',NULL,'2027-01-08 20:08:13.628588',NULL,NULL,993122707352072724,-2147483647,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,30,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{\"label\":\"blocked 2147483647\"}');
INSERT INTO `tasks` VALUES (11,'default','record','running','pending',-1,0,'2027-01-08 20:08:13.629984',NULL,'2027-01-08 20:08:13.629984',NULL,NULL,993122707352072724,1,NULL,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,22,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{\"label\":\"blocked -1\"}');
INSERT INTO `tasks` VALUES (12,'default','record','paused','pending',0,0,'2027-01-08 20:08:13.664160',NULL,'2027-01-08 20:08:13.664160',NULL,NULL,752673873904293649,0,NULL,NULL,'a77c1262474149e5e02436b8d9d8313b',NULL,2262844795473510742,NULL,0,0,517178145590025848,25,NULL,NULL,NULL,NULL,NULL,'paused','free',NULL,NULL,'{\"label\":\"paused second\"}');
INSERT INTO `tasks` VALUES (13,'default','record','paused','pending',1,0,'2027-01-08 20:08:13.688718',NULL,'2027-01-08 20:08:13.688718',NULL,NULL,752673873904293649,-1,NULL,NULL,NULL,NULL,NULL,NULL,0,0,517178145590025848,24,NULL,NULL,NULL,NULL,NULL,NULL,'free',NULL,NULL,'{\"label\":\"paused first\"}');
INSERT INTO `tasks` VALUES (14,'billing','record','paused','pending',0,0,'2027-01-08 20:08:13.933626',NULL,'2027-01-08 20:08:13.933626',NULL,NULL,752673873904293649,0,NULL,NULL,'f784e03597e1687a75132f98f9e2b79a',NULL,932785267913322594,NULL,0,0,131056924377670832,25,NULL,NULL,NULL,NULL,NULL,'paused','free',NULL,NULL,'{\"label\":\"paused second\"}');
INSERT INTO `tasks` VALUES (15,'billing','record','paused','pending',1,0,'2027-01-08 20:08:13.958376',NULL,'2027-01-08 20:08:13.958376',NULL,NULL,752673873904293649,-1,NULL,NULL,NULL,NULL,NULL,NULL,0,0,131056924377670832,24,NULL,NULL,NULL,NULL,NULL,NULL,'free',NULL,NULL,'{\"label\":\"paused first\"}');
INSERT INTO `tasks` VALUES (16,'default','record','ready','pending',0,0,'2027-01-08 20:08:14.525306',NULL,'2027-01-08 20:08:14.525306',NULL,NULL,1,0,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"ready 0\"}');
INSERT INTO `tasks` VALUES (17,'default','record','ready','pending',-2147483648,0,'2027-01-08 20:08:14.526676',NULL,'2027-01-08 20:08:14.526676',NULL,NULL,1,2147483648,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,29,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"ready -2147483648\"}');
INSERT INTO `tasks` VALUES (18,'default','record','ready','pending',5,0,'2027-01-08 20:08:14.527323',NULL,'2027-01-08 20:08:14.527323',NULL,NULL,1,-5,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"ready 5\"}');
INSERT INTO `tasks` VALUES (19,'default','record','ready','pending',2147483647,0,'2027-01-08 20:08:14.535970',NULL,'2027-01-08 20:08:14.535970',NULL,NULL,1,-2147483647,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,28,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"ready 2147483647\"}');
INSERT INTO `tasks` VALUES (20,'default','record','ready','pending',-1,0,'2027-01-08 20:08:14.536506',NULL,'2027-01-08 20:08:14.536506',NULL,NULL,1,1,'ready',NULL,NULL,NULL,NULL,NULL,0,0,NULL,20,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"ready -1\"}');
INSERT INTO `tasks` VALUES (21,'default','record','ready','pending',4,0,'2027-01-08 19:08:14.538122',NULL,'2027-01-08 20:08:14.538122',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,382780744144035509,17,NULL,NULL,NULL,NULL,NULL,NULL,'due',NULL,NULL,'{\"label\":\"due 4\"}');
INSERT INTO `tasks` VALUES (22,'default','record','ready','pending',0,0,'2027-01-08 20:08:14.547640','2027-01-08 19:08:14.547640','2027-01-08 20:08:14.547640',NULL,NULL,1,0,'ready','2027-01-08 19:08:14.547640',NULL,NULL,NULL,NULL,0,0,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"expired\"}');
INSERT INTO `tasks` VALUES (23,'default','record','delayed','pending',2,0,'2999-01-01 00:00:00.000000',NULL,'2027-01-08 20:08:14.567655',NULL,NULL,0,0,NULL,NULL,'d15ff67c8bec128b5c4310121825976b',NULL,3755955800501893887,NULL,0,0,NULL,18,NULL,NULL,NULL,NULL,NULL,'future',NULL,NULL,NULL,'{\"label\":\"future\"}');
INSERT INTO `tasks` VALUES (24,'default','send_invoice','typed','pending',0,0,'2027-01-08 20:08:14.589839',NULL,'2027-01-08 20:08:14.589839',NULL,NULL,1,0,'typed',NULL,NULL,NULL,NULL,NULL,0,0,NULL,112,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"due_at\":\"2999-01-01T00:00:00Z\",\"amount\":\"1.10\",\"signature\":\"AP8=\",\"tags\":[\"a\"],\"period\":\"PT3600S\",\"note\":null}');
INSERT INTO `tasks` VALUES (25,'default','greet_customer','typed','pending',0,0,'2027-01-08 20:08:14.590360',NULL,'2027-01-08 20:08:14.590360',NULL,NULL,1,0,'typed',NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"customerId\":7,\"language\":\"en\"}');
INSERT INTO `tasks` VALUES (26,'default','record','ready','pending',3,0,'2027-01-08 20:08:14.679836',NULL,'2027-01-08 20:08:14.679836',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\": \"plain SQL 3\"}');
CREATE TABLE `tasks_history` (
  `task_id` bigint(20) NOT NULL,
  `claim` bigint(20) NOT NULL,
  `attempt` int(11) NOT NULL,
  `outcome` varchar(16) NOT NULL,
  `worker` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `started_at` datetime(6) DEFAULT NULL,
  `finished_at` datetime(6) NOT NULL,
  `error` longtext DEFAULT NULL,
  `traceback` longtext DEFAULT NULL,
  PRIMARY KEY (`task_id`,`claim`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_history` VALUES (1,1427352882207206381,1,'interrupted','vm:27523','2027-01-08 20:08:04.430947','2027-01-08 20:08:06.763899','Its worker (vm:27523) died, or stopped responding for longer than its lease.',NULL);
INSERT INTO `tasks_history` VALUES (2,4157567538406251477,1,'failed','vm:27227','2027-01-08 20:08:06.341648','2027-01-08 20:08:06.556210','ValueError: failed','Traceback (most recent call last):\n  File \"tests/compatibility/version_1_program.py\", line 82, in fail_or_snooze\n    raise Snooze(timedelta(days=36_000)) if payload[\"label\"] == \"snoozed\" else ValueError(\"failed\")\nValueError: failed\n');
CREATE TABLE `tasks_leases` (
  `runner` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `worker` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `milliseconds` bigint(20) NOT NULL,
  `started_at` datetime(6) NOT NULL,
  `renewed_at` datetime(6) NOT NULL,
  PRIMARY KEY (`runner`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_leases` VALUES (4295716680552903407,'default','vm:28301',1000,'2027-01-08 20:08:13.453616','2027-01-08 20:08:14.115187');
CREATE TABLE `tasks_locks` (
  `lock_hash` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `claim` bigint(20) DEFAULT NULL,
  `lanes` longtext DEFAULT NULL,
  PRIMARY KEY (`lock_hash`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_locks` VALUES (271740158535395051,'default',4295716680552903408,'[993122707352072724,-4295716680552903410]');
CREATE TABLE `tasks_logs` (
  `task_id` bigint(20) NOT NULL,
  `claim` bigint(20) NOT NULL,
  `line` int(11) NOT NULL,
  `attempt` int(11) NOT NULL,
  `logged_at` datetime(6) NOT NULL,
  `level` int(11) NOT NULL,
  `message` longtext NOT NULL,
  PRIMARY KEY (`task_id`,`claim`,`line`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_logs` VALUES (1,1427352882207206381,0,1,'2027-01-08 20:08:04.444433',20,'started interrupted');
INSERT INTO `tasks_logs` VALUES (2,4157567538406251477,0,1,'2027-01-08 20:08:06.371004',20,'started retrying');
INSERT INTO `tasks_logs` VALUES (3,4157567538406251478,0,1,'2027-01-08 20:08:06.598361',20,'started snoozed');
INSERT INTO `tasks_logs` VALUES (4,4295716680552903408,0,1,'2027-01-08 20:08:13.584726',20,'started key holder');
INSERT INTO `tasks_logs` VALUES (5,4295716680552903408,0,1,'2027-01-08 20:08:13.626577',20,'started at most once');
INSERT INTO `tasks_logs` VALUES (6,4295716680552903408,0,1,'2027-01-08 20:08:13.600489',20,'started cancel requested');
CREATE TABLE `tasks_pauses` (
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `payload_type` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  PRIMARY KEY (`app`,`payload_type`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_pauses` VALUES ('billing','paused');
INSERT INTO `tasks_pauses` VALUES ('default','interrupted');
INSERT INTO `tasks_pauses` VALUES ('default','paused');
CREATE TABLE `tasks_schedules` (
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `source` longtext DEFAULT NULL,
  `revision` bigint(20) NOT NULL DEFAULT 0,
  `paused` smallint(6) NOT NULL DEFAULT 0,
  `removed_at` datetime(6) DEFAULT NULL,
  `next_run_at` datetime(6) DEFAULT NULL,
  `last_slot` datetime(6) DEFAULT NULL,
  `last_run_at` datetime(6) DEFAULT NULL,
  `last_task_id` bigint(20) DEFAULT NULL,
  `last_status` varchar(16) DEFAULT NULL,
  `definition` longtext NOT NULL,
  PRIMARY KEY (`app`,`name`),
  KEY `tasks_by_next_run` (`app`,`next_run_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_schedules` VALUES ('default','kept','file',3761515782832745825,0,NULL,'2999-01-01 00:00:00.000000',NULL,NULL,NULL,NULL,'{\"allow_overlap\":false,\"cron\":\"0 0 1 1 *\",\"timezone\":\"UTC\",\"start_at\":\"2999-01-01T00:00:00Z\",\"description\":\"\",\"enabled\":true,\"catch_up\":false,\"expires_after\":null,\"task\":\"record\",\"payload\":{\"label\":\"kept\"},\"scheduled_in\":null,\"expires_in\":null,\"options\":{}}');
INSERT INTO `tasks_schedules` VALUES ('default','overdue_schedule','module:tests.compatibility.version_1_program',2948883408669454975,0,NULL,'2020-01-01 00:00:00.000000',NULL,NULL,NULL,NULL,'{\"allow_overlap\":false,\"cron\":\"0 0 1 1 *\",\"timezone\":\"UTC\",\"start_at\":\"2020-01-01T00:00:00Z\",\"description\":\"\",\"enabled\":true,\"catch_up\":false,\"expires_after\":null,\"task\":\"overdue_schedule\",\"payload\":null,\"scheduled_in\":null,\"expires_in\":null,\"options\":{\"type\":\"yearly\"}}');
INSERT INTO `tasks_schedules` VALUES ('default','paused','file',3705298440040958470,1,NULL,NULL,NULL,NULL,NULL,NULL,'{\"allow_overlap\":false,\"cron\":\"0 0 1 1 *\",\"timezone\":\"UTC\",\"start_at\":\"2999-01-01T00:00:00Z\",\"description\":\"\",\"enabled\":true,\"catch_up\":false,\"expires_after\":null,\"task\":\"record\",\"payload\":{\"label\":\"paused\"},\"scheduled_in\":null,\"expires_in\":null,\"options\":{}}');
INSERT INTO `tasks_schedules` VALUES ('default','removed','file',2283875749600313791,0,'2027-01-08 20:08:14.509235',NULL,NULL,NULL,NULL,NULL,'{\"cron\":\"0 0 1 1 *\",\"timezone\":\"UTC\",\"start_at\":\"2999-01-01T00:00:00Z\",\"kept_run\":\"2999-01-01T00:00:00Z\"}');
CREATE TABLE `tasks_schema` (
  `version` int(11) NOT NULL,
  `oldest_code` int(11) NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_schema` VALUES (1,1);
CREATE TABLE `tasks_turns` (
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `taken_at` datetime(6) NOT NULL,
  PRIMARY KEY (`app`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_turns` VALUES ('billing','pauses 10','2027-01-08 20:08:14.133468');
INSERT INTO `tasks_turns` VALUES ('billing','pauses 11','2027-01-08 20:08:14.177865');
INSERT INTO `tasks_turns` VALUES ('default','pauses 14','2027-01-08 20:08:13.759119');
INSERT INTO `tasks_turns` VALUES ('default','pauses 15','2027-01-08 20:08:13.803636');
INSERT INTO `tasks_turns` VALUES ('default','pauses 8','2027-01-08 20:08:06.853331');
