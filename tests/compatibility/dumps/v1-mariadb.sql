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
) ENGINE=InnoDB AUTO_INCREMENT=16 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks` VALUES (1,'default','completed','default','completed',0,1,'2027-01-04 23:29:28.088667',NULL,'2027-01-04 23:29:28.088667','2027-01-04 23:29:28.127983','2027-01-04 23:29:28.147313',NULL,0,NULL,NULL,NULL,NULL,3071622772499989695,NULL,0,0,NULL,68,'vm:14126',NULL,NULL,NULL,'[1,2]',NULL,NULL,NULL,'{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}','{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}');
INSERT INTO `tasks` VALUES (2,'default','failed','default','failed',0,1,'2027-01-04 23:29:28.167086',NULL,'2027-01-04 23:29:28.167086','2027-01-04 23:29:28.200752','2027-01-04 23:29:28.215793',NULL,0,NULL,NULL,NULL,NULL,3106059254768839031,NULL,0,0,NULL,2,'vm:14126',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: for good',NULL,'{}');
INSERT INTO `tasks` VALUES (3,'default','retrying','default','pending',0,1,'2125-07-29 23:29:28.243182',NULL,'2027-01-04 23:29:28.167849','2027-01-04 23:29:28.218231',NULL,0,0,NULL,NULL,NULL,NULL,3106059254768839032,NULL,0,0,NULL,2,'vm:14126',NULL,NULL,'{\"backoff\":3110400000.0}',NULL,NULL,NULL,'ValueError: for now',NULL,'{}');
INSERT INTO `tasks` VALUES (4,'default','expired','default','expired',0,0,'2027-01-04 23:29:28.168697','2027-01-04 22:29:28.168697','2027-01-04 23:29:28.168697',NULL,'2027-01-04 23:29:28.182760',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO `tasks` VALUES (5,'default','cancelled','default','cancelled',0,0,'2027-01-04 23:29:28.169131',NULL,'2027-01-04 23:29:28.169131',NULL,'2027-01-04 23:29:28.175164',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO `tasks` VALUES (6,'default','running','crash','running',0,0,'2027-01-04 23:29:28.261142',NULL,'2027-01-04 23:29:28.261142','2027-01-04 23:29:30.026952',NULL,NULL,0,NULL,NULL,NULL,4125018279376539909,4125018279376539910,NULL,0,0,271740158535395051,2,'vm:14753',NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}');
INSERT INTO `tasks` VALUES (7,'default','locked_out','locked','pending',0,0,'2027-01-04 23:29:28.261415',NULL,'2027-01-04 23:29:28.261415',NULL,NULL,1,0,'locked',NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,2,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}');
INSERT INTO `tasks` VALUES (8,'default','ready','default','pending',5,0,'2027-01-04 23:29:28.266442','2999-01-01 00:00:00.000000','2027-01-04 23:29:28.266442',NULL,NULL,1,-5,'default','2999-01-01 00:00:00.000000','fa3eabc8ad60198ffe22fe6897256d44',NULL,1586901156422300590,NULL,0,0,NULL,68,NULL,NULL,NULL,'{\"max_retries\":1}',NULL,'once',NULL,NULL,NULL,'{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}');
INSERT INTO `tasks` VALUES (9,'default','future','default','pending',0,0,'2999-01-01 00:00:00.000000',NULL,'2027-01-04 23:29:28.267725',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO `tasks` VALUES (10,'default','paused','paused','pending',0,0,'2027-01-04 23:29:28.267926',NULL,'2027-01-04 23:29:28.267926',NULL,NULL,1,0,'paused',NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO `tasks` VALUES (11,'billing','other_app','default','pending',0,0,'2027-01-04 23:29:28.334033',NULL,'2027-01-04 23:29:28.334033',NULL,NULL,1,0,'default',NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO `tasks` VALUES (12,'default','scheduled','reports','pending',0,0,'2027-01-04 23:29:28.366430',NULL,'2027-01-04 23:29:28.366430',NULL,NULL,1,0,'reports',NULL,NULL,NULL,NULL,NULL,0,0,NULL,68,NULL,'nightly',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}');
INSERT INTO `tasks` VALUES (13,'default','plain_sql','default','pending',0,0,'2027-01-04 23:29:28.499085',NULL,'2027-01-04 23:29:28.499085',NULL,NULL,1,0,'default',NULL,NULL,NULL,NULL,NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (14,'default','last','default','pending',0,0,'2027-01-04 23:29:30.046557',NULL,'2027-01-04 23:29:30.046557',NULL,NULL,1,0,'default',NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}');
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
INSERT INTO `tasks_history` VALUES (2,3106059254768839031,1,'failed','vm:14126','2027-01-04 23:29:28.200752','2027-01-04 23:29:28.214172','Fail: for good','Traceback (most recent call last):\n  File \"tests/upgrade/make_dumps.py\", line 48, in run\n    raise Fail(\"for good\")\ntaskqueue._model.signals.Fail: for good\n');
INSERT INTO `tasks_history` VALUES (3,3106059254768839032,1,'failed','vm:14126','2027-01-04 23:29:28.218231','2027-01-04 23:29:28.243182','ValueError: for now','Traceback (most recent call last):\n  File \"tests/upgrade/make_dumps.py\", line 50, in run\n    raise ValueError(\"for now\")\nValueError: for now\n');
CREATE TABLE `tasks_leases` (
  `runner` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `worker` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `milliseconds` bigint(20) NOT NULL,
  `started_at` datetime(6) NOT NULL,
  `renewed_at` datetime(6) NOT NULL,
  PRIMARY KEY (`runner`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_leases` VALUES (4125018279376539909,'default','vm:14753',1000,'2027-01-04 23:29:30.010731','2027-01-04 23:29:30.010731');
CREATE TABLE `tasks_locks` (
  `lock_hash` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `claim` bigint(20) DEFAULT NULL,
  `lanes` longtext DEFAULT NULL,
  PRIMARY KEY (`lock_hash`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks_locks` VALUES (271740158535395051,'default',4125018279376539910,'[]');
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
INSERT INTO `tasks_logs` VALUES (2,3106059254768839031,0,1,'2027-01-04 23:29:28.201899',20,'failed is here');
INSERT INTO `tasks_logs` VALUES (3,3106059254768839032,0,1,'2027-01-04 23:29:28.218725',20,'retrying is here');
CREATE TABLE `tasks_pauses` (
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `payload_type` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  PRIMARY KEY (`app`,`payload_type`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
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
INSERT INTO `tasks_schedules` VALUES ('default','nightly',NULL,303070798816977673,0,NULL,'2027-01-05 02:00:00.000000',NULL,'2027-01-04 23:29:28.365364',12,NULL,'{\"allow_overlap\":false,\"cron\":\"0 3 * * *\",\"timezone\":\"Europe/Paris\",\"start_at\":null,\"description\":\"\",\"enabled\":true,\"catch_up\":false,\"expires_after\":null,\"task\":\"scheduled\",\"payload\":{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]},\"scheduled_in\":null,\"expires_in\":null,\"options\":{\"type\":\"reports\"}}');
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
INSERT INTO `tasks_turns` VALUES ('default','lazy','2027-01-04 23:29:28.378064');
