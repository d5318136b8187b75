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
  `pending_group` bigint(20) DEFAULT 0,
  `sort_key` bigint(20) NOT NULL DEFAULT 0,
  `pending_expires_at` datetime(6) DEFAULT NULL,
  `unique_hash` varchar(32) DEFAULT NULL,
  `runner_id` bigint(20) DEFAULT NULL,
  `claim_token` bigint(20) DEFAULT NULL,
  `attempt_state` smallint(6) DEFAULT NULL,
  `interrupted` smallint(6) NOT NULL DEFAULT 0,
  `cancel_requested` smallint(6) NOT NULL DEFAULT 0,
  `lock_hash` bigint(20) DEFAULT NULL,
  `payload_size` int(11) DEFAULT NULL,
  `worker_name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `schedule` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `scheduled_for` datetime(6) DEFAULT NULL,
  `options` longtext DEFAULT NULL,
  `progress` longtext DEFAULT NULL,
  `unique_key` longtext DEFAULT NULL,
  `lock_key` longtext DEFAULT NULL,
  `error` longtext DEFAULT NULL,
  `result` longtext DEFAULT NULL,
  `payload` longtext DEFAULT NULL,
  `idempotency_key` longtext DEFAULT NULL,
  `pending_lock_hash` bigint(20) DEFAULT NULL,
  `lock_sort_key` bigint(20) DEFAULT NULL,
  `fairness_hash` int(11) DEFAULT NULL,
  `is_linked` smallint(6) DEFAULT NULL,
  `is_retained` smallint(6) DEFAULT NULL,
  `is_awaited` smallint(6) DEFAULT NULL,
  `unfinished_count` int(11) DEFAULT NULL,
  `failed_count` int(11) DEFAULT NULL,
  `retained_count` int(11) DEFAULT NULL,
  `next_subtask_ordinal` int(11) DEFAULT NULL,
  `cancelled_by` bigint(20) DEFAULT NULL,
  `awaited_signal` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `fairness_key` longtext DEFAULT NULL,
  `metadata` longtext DEFAULT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `tasks_by_unique` (`unique_hash`),
  KEY `tasks_by_expiry` (`app`,`pending_expires_at`),
  KEY `tasks_by_lock_key` (`pending_lock_hash`,`lock_sort_key`,`scheduled_at`,`id`),
  KEY `tasks_by_route` (`app`,`pending_group`,`name`,`payload_type`,`sort_key`,`scheduled_at`,`id`),
  KEY `tasks_by_schedule` (`app`,`schedule`,`id`),
  KEY `tasks_by_state` (`app`,`status`,`finished_at`,`pending_group`,`sort_key`,`scheduled_at`,`id`)
) ENGINE=InnoDB AUTO_INCREMENT=39 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks` VALUES (1,'features','record','default','completed',0,1,'2027-01-08 20:08:38.286574',NULL,'2027-01-08 20:08:38.286574','2027-01-08 20:08:38.799639','2027-01-08 20:08:38.919910',NULL,0,NULL,NULL,NULL,4221646989109375999,NULL,0,0,NULL,17,'vm:29009','fired','2027-01-01 00:00:00.000000',NULL,NULL,NULL,NULL,NULL,'\"fired\"','{\"label\":\"fired\"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (2,'features','record','default','completed',0,1,'2027-01-08 20:08:38.339504',NULL,'2027-01-08 20:08:38.339504','2027-01-08 20:08:38.799639','2027-01-08 20:08:38.919910',NULL,0,NULL,'08c2904abb12a31e8393d42b286d1216',NULL,4221646989109375999,NULL,0,0,NULL,35,'vm:29009',NULL,NULL,'{\"delete_on_success\":false}',NULL,NULL,NULL,NULL,'\"idempotent\"','{\"label\":\"idempotent\",\"tenant\":\"a\"}','once',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"request\":\"é\"}');
INSERT INTO `tasks` VALUES (3,'features','record','default','completed',0,1,'2027-01-08 20:08:38.345731',NULL,'2027-01-08 20:08:38.345731','2027-01-08 20:08:38.799639','2027-01-08 20:08:38.919910',NULL,-1756872261,NULL,NULL,NULL,4221646989109375999,NULL,0,0,NULL,31,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'\"fair a\"','{\"label\":\"fair a\",\"tenant\":\"a\"}',NULL,NULL,NULL,1756872261,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'a',NULL);
INSERT INTO `tasks` VALUES (4,'features','record','default','completed',0,1,'2027-01-08 20:08:38.349905',NULL,'2027-01-08 20:08:38.349905','2027-01-08 20:08:38.799639','2027-01-08 20:08:38.919910',NULL,-1756872261,NULL,NULL,NULL,4221646989109375999,NULL,0,0,NULL,31,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'\"fair a\"','{\"label\":\"fair a\",\"tenant\":\"a\"}',NULL,NULL,NULL,1756872261,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'a',NULL);
INSERT INTO `tasks` VALUES (5,'features','record','default','completed',0,1,'2027-01-08 20:08:38.350826',NULL,'2027-01-08 20:08:38.350826','2027-01-08 20:08:38.711658','2027-01-08 20:08:38.737073',NULL,-1908338682,NULL,NULL,NULL,4221646989109375998,NULL,0,0,NULL,31,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'\"fair b\"','{\"label\":\"fair b\",\"tenant\":\"a\"}',NULL,NULL,NULL,1908338682,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'b',NULL);
INSERT INTO `tasks` VALUES (6,'features','rate_limited','default','completed',0,1,'2027-01-08 20:08:38.351257',NULL,'2027-01-08 20:08:38.351257','2027-01-08 20:08:38.799639','2027-01-08 20:08:39.021112',NULL,-1756872261,NULL,NULL,NULL,4221646989109375999,NULL,0,0,NULL,35,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"rate first\",\"tenant\":\"a\"}',NULL,NULL,NULL,1756872261,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'a',NULL);
INSERT INTO `tasks` VALUES (7,'features','rate_limited','default','pending',0,0,'2027-01-08 20:08:38.356142',NULL,'2027-01-08 20:08:38.356142',NULL,NULL,1,-1908338682,NULL,NULL,NULL,NULL,NULL,0,0,NULL,36,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"rate second\",\"tenant\":\"a\"}',NULL,NULL,NULL,1908338682,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'b',NULL);
INSERT INTO `tasks` VALUES (8,'features','approve_order','default','pending',0,0,'2027-01-08 20:08:38.918261',NULL,'2027-01-08 20:08:38.357579','2027-01-08 20:08:38.799639',NULL,4,0,NULL,NULL,NULL,4221646989109375999,NULL,0,0,51650980037526413,14,'vm:29009',NULL,NULL,NULL,NULL,NULL,'order',NULL,NULL,'{\"order_id\":7}',NULL,51650980037526413,0,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'second',NULL,NULL);
INSERT INTO `tasks` VALUES (9,'features','record','default','pending',0,0,'2027-01-08 20:08:38.380697',NULL,'2027-01-08 20:08:38.380697',NULL,NULL,248995399564870279,0,NULL,NULL,NULL,NULL,NULL,0,0,51650980037526413,36,NULL,NULL,NULL,NULL,NULL,NULL,'order',NULL,NULL,'{\"label\":\"after order\",\"tenant\":\"a\"}',NULL,51650980037526413,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (10,'features','sleep','default','pending',0,0,'2125-08-02 20:08:38.857088',NULL,'2027-01-08 20:08:38.387647','2027-01-08 20:08:38.799639',NULL,0,0,NULL,NULL,NULL,4221646989109375999,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (11,'features','run_subtasks','default','pending',0,0,'2027-01-08 20:08:38.918261',NULL,'2027-01-08 20:08:38.388200','2027-01-08 20:08:38.799639',NULL,3,0,NULL,NULL,NULL,4221646989109375999,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,1,2,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (12,'features','record','default','pending',0,0,'2027-01-08 20:08:38.395628',NULL,'2027-01-08 20:08:38.395628',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,34,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"dependent\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (13,'features','record','default','completed',0,1,'2027-01-08 20:08:38.867862',NULL,'2027-01-08 20:08:38.867862','2027-01-08 20:08:39.093008','2027-01-08 20:08:39.099623',NULL,0,NULL,NULL,NULL,4221646989109376000,NULL,0,0,NULL,25,'vm:29009',NULL,NULL,'{\"delete_on_success\":true}',NULL,NULL,NULL,NULL,'\"first subtask\"','{\"label\":\"first subtask\"}',NULL,NULL,NULL,NULL,1,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (14,'features','record','later','pending',0,0,'2027-01-08 20:08:38.872289',NULL,'2027-01-08 20:08:38.872289',NULL,NULL,1,0,NULL,NULL,NULL,2545565361082185424,NULL,0,0,NULL,26,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"second subtask\"}',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (15,'features','concurrency_limited','limited','running',0,0,'2027-01-08 20:08:39.901312',NULL,'2027-01-08 20:08:39.901312','2027-01-08 20:08:42.376585',NULL,NULL,0,NULL,NULL,2964219707681436670,2964219707681436671,NULL,0,0,NULL,38,'vm:30750',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"permit holder\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (16,'features','concurrency_limited','limited','pending',0,0,'2027-01-08 20:08:39.902835',NULL,'2027-01-08 20:08:39.902835',NULL,NULL,1145458908820039887,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,38,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"permit waiter\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (17,'features','record','limited','running',0,1,'2027-01-08 20:08:39.908346',NULL,'2027-01-08 20:08:39.908346','2027-01-08 20:08:42.376585',NULL,NULL,0,NULL,NULL,2964219707681436670,2964219707681436671,2,0,0,NULL,37,'vm:30750',NULL,NULL,'{\"max_retries\":0}',NULL,NULL,NULL,NULL,NULL,'{\"label\":\"at most once\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (18,'features','fail_with_hook','hooked','failed',0,1,'2027-01-08 20:08:39.922197',NULL,'2027-01-08 20:08:39.922197','2027-01-08 20:08:42.376585','2027-01-08 20:08:42.626949',NULL,0,NULL,NULL,NULL,2964219707681436671,NULL,0,0,NULL,2,'vm:30750',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: failed',NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (19,'features','fail','root','failed',0,1,'2027-01-08 20:08:42.650316',NULL,'2027-01-08 20:08:42.650316','2027-01-08 20:08:42.756715','2027-01-08 20:08:42.768567',NULL,0,NULL,NULL,NULL,298845444648549176,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: failed',NULL,'{}',NULL,NULL,NULL,NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (20,'features','record','default','cancelled',0,0,'2027-01-08 20:08:42.653385',NULL,'2027-01-08 20:08:42.653385',NULL,'2027-01-08 20:08:42.781456',NULL,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'Its dependency 19 \'fail\' failed.',NULL,'{\"label\":\"chain 0\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,1,NULL,NULL,0,1,0,NULL,19,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (21,'features','record','default','pending',0,0,'2027-01-08 20:08:42.665663',NULL,'2027-01-08 20:08:42.665663',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"chain 1\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (22,'features','record','default','pending',0,0,'2027-01-08 20:08:42.674755',NULL,'2027-01-08 20:08:42.674755',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"chain 2\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (23,'features','record','default','pending',0,0,'2027-01-08 20:08:42.686961',NULL,'2027-01-08 20:08:42.686961',NULL,NULL,3,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,32,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"label\":\"chain 3\",\"tenant\":\"a\"}',NULL,NULL,NULL,NULL,1,NULL,NULL,1,0,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (24,'default','completed','default','completed',0,1,'2027-01-08 20:08:42.841152',NULL,'2027-01-08 20:08:42.841152','2027-01-08 20:08:42.903177','2027-01-08 20:08:42.919335',NULL,0,NULL,NULL,NULL,3495512082339402507,NULL,0,0,NULL,68,'vm:29009',NULL,NULL,NULL,'[1,2]',NULL,NULL,NULL,'{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}','{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (25,'default','failed','default','failed',0,1,'2027-01-08 20:08:42.959416',NULL,'2027-01-08 20:08:42.959416','2027-01-08 20:08:43.009207','2027-01-08 20:08:43.027614',NULL,0,NULL,NULL,NULL,3281582239161015351,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,NULL,NULL,NULL,NULL,'Fail: for good',NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (26,'default','retrying','default','pending',0,1,'2125-08-02 20:08:43.021624',NULL,'2027-01-08 20:08:42.963183','2027-01-08 20:08:43.009207',NULL,0,0,NULL,NULL,NULL,3281582239161015351,NULL,0,0,NULL,2,'vm:29009',NULL,NULL,'{\"backoff\":3110400000.0}',NULL,NULL,NULL,'ValueError: for now',NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (27,'default','expired','default','expired',0,0,'2027-01-08 20:08:42.967789','2027-01-08 19:08:42.967789','2027-01-08 20:08:42.967789',NULL,'2027-01-08 20:08:42.995274',NULL,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (28,'default','cancelled','default','cancelled',0,0,'2027-01-08 20:08:42.968418',NULL,'2027-01-08 20:08:42.968418',NULL,'2027-01-08 20:08:42.975068',NULL,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (29,'default','running','crash','running',0,0,'2027-01-08 20:08:43.037587',NULL,'2027-01-08 20:08:43.037587','2027-01-08 20:08:44.809438',NULL,NULL,0,NULL,NULL,682724362847025439,682724362847025440,NULL,0,0,271740158535395051,2,'vm:30957',NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (30,'default','locked_out','locked','pending',0,0,'2027-01-08 20:08:43.040098',NULL,'2027-01-08 20:08:43.040098',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,271740158535395051,2,NULL,NULL,NULL,NULL,NULL,NULL,'account',NULL,NULL,'{}',NULL,271740158535395051,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (31,'default','ready','default','pending',5,0,'2027-01-08 20:08:43.046483','2999-01-01 00:00:00.000000','2027-01-08 20:08:43.046483',NULL,NULL,1,-10737418240,'2999-01-01 00:00:00.000000','dfe0e98b658d4325b218c3729c0434c7',NULL,1951001613177030884,NULL,0,0,NULL,68,NULL,NULL,NULL,'{\"max_retries\":1}',NULL,'once',NULL,NULL,NULL,'{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (32,'default','future','default','pending',0,0,'2999-01-01 00:00:00.000000',NULL,'2027-01-08 20:08:43.053786',NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (33,'default','paused','paused','pending',0,0,'2027-01-08 20:08:43.056074',NULL,'2027-01-08 20:08:43.056074',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (34,'billing','other_app','default','pending',0,0,'2027-01-08 20:08:43.088927',NULL,'2027-01-08 20:08:43.088927',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (35,'default','scheduled','reports','pending',0,0,'2027-01-08 20:08:43.106173',NULL,'2027-01-08 20:08:43.106173',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,68,NULL,'nightly',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (36,'default','plain_sql','default','pending',0,0,'2027-01-08 20:08:43.140189',NULL,'2027-01-08 20:08:43.140189',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks` VALUES (37,'default','last','default','pending',0,0,'2027-01-08 20:08:44.831908',NULL,'2027-01-08 20:08:44.831908',NULL,NULL,1,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,2,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE `tasks_cursors` (
  `selection_hash` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `claim_token` bigint(20) NOT NULL,
  `updated_at` datetime(6) NOT NULL,
  `positions` longtext NOT NULL,
  PRIMARY KEY (`selection_hash`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_cursors` VALUES (182509199276234607,'features',298845444648549176,'2027-01-08 20:08:42.742566','{\"0\":{\"\":2147483648}}');
INSERT INTO `tasks_cursors` VALUES (880281755313346110,'features',4221646989109376000,'2027-01-08 20:08:39.059096','{\"0\":{\"\":15032385536,\"api\":-1756872261}}');
CREATE TABLE `tasks_dependencies` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `task_id` bigint(20) NOT NULL,
  `ordinal` int(11) NOT NULL,
  `dependency_id` bigint(20) NOT NULL,
  `kind` smallint(6) NOT NULL,
  `state` smallint(6) NOT NULL,
  PRIMARY KEY (`id`),
  KEY `tasks_by_dependency` (`dependency_id`,`state`),
  KEY `tasks_by_dependent` (`task_id`,`ordinal`)
) ENGINE=InnoDB AUTO_INCREMENT=9 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_dependencies` VALUES (1,12,0,11,0,0);
INSERT INTO `tasks_dependencies` VALUES (2,11,0,13,2,2);
INSERT INTO `tasks_dependencies` VALUES (3,11,1,14,2,0);
INSERT INTO `tasks_dependencies` VALUES (5,20,0,19,0,3);
INSERT INTO `tasks_dependencies` VALUES (6,21,0,20,0,0);
INSERT INTO `tasks_dependencies` VALUES (7,22,0,21,0,0);
INSERT INTO `tasks_dependencies` VALUES (8,23,0,22,0,0);
CREATE TABLE `tasks_history` (
  `task_id` bigint(20) NOT NULL,
  `claim_token` bigint(20) NOT NULL,
  `attempt` int(11) NOT NULL,
  `outcome` varchar(16) NOT NULL,
  `worker_name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `started_at` datetime(6) DEFAULT NULL,
  `finished_at` datetime(6) NOT NULL,
  `error` longtext DEFAULT NULL,
  `traceback` longtext DEFAULT NULL,
  PRIMARY KEY (`task_id`,`claim_token`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_history` VALUES (18,2964219707681436671,1,'failed','vm:30750','2027-01-08 20:08:42.376585','2027-01-08 20:08:42.610925','Fail: failed','Traceback (most recent call last):\n  File \"tests/compatibility/version_2_program.py\", line 50, in fail_with_hook\n    raise Fail(\"failed\")\ntaskqueue._model.control_exceptions.Fail: failed\n');
INSERT INTO `tasks_history` VALUES (19,298845444648549176,1,'failed','vm:29009','2027-01-08 20:08:42.756715','2027-01-08 20:08:42.766447','Fail: failed','Traceback (most recent call last):\n  File \"tests/compatibility/version_2_program.py\", line 54, in fail\n    raise Fail(\"failed\")\ntaskqueue._model.control_exceptions.Fail: failed\n');
INSERT INTO `tasks_history` VALUES (25,3281582239161015351,1,'failed','vm:29009','2027-01-08 20:08:43.009207','2027-01-08 20:08:43.021624','Fail: for good','Traceback (most recent call last):\n  File \"tests/compatibility/make_dumps.py\", line 62, in run_task\n    raise Fail(\"for good\")\ntaskqueue._model.control_exceptions.Fail: for good\n');
INSERT INTO `tasks_history` VALUES (26,3281582239161015351,1,'failed','vm:29009','2027-01-08 20:08:43.009207','2027-01-08 20:08:43.021624','ValueError: for now','Traceback (most recent call last):\n  File \"tests/compatibility/make_dumps.py\", line 64, in run_task\n    raise ValueError(\"for now\")\nValueError: for now\n');
CREATE TABLE `tasks_hook_calls` (
  `task_id` bigint(20) NOT NULL,
  `claim_token` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `payload_type` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `call_count` int(11) NOT NULL,
  `runner_id` bigint(20) DEFAULT NULL,
  `held_until` datetime(6) DEFAULT NULL,
  PRIMARY KEY (`task_id`,`claim_token`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_hook_calls` VALUES (18,2964219707681436671,'features','fail_with_hook','hooked',1,2964219707681436670,NULL);
CREATE TABLE `tasks_leases` (
  `runner_id` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `worker_name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `duration_ms` bigint(20) NOT NULL,
  `started_at` datetime(6) NOT NULL,
  `renewed_at` datetime(6) NOT NULL,
  `selection` longtext DEFAULT NULL,
  PRIMARY KEY (`runner_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_leases` VALUES (682724362847025439,'default','vm:30957',1000,'2027-01-08 20:08:44.655966','2027-01-08 20:08:44.655966','{\"types\":[\"crash\"],\"names\":null,\"task_id\":null,\"only_unresolved\":false,\"max_suspect_interruptions\":0,\"excluded_names\":[],\"paused_types\":[]}');
INSERT INTO `tasks_leases` VALUES (2964219707681436670,'features','vm:30750',1000,'2027-01-08 20:08:42.199641','2027-01-08 20:08:42.635724','{\"types\":[\"limited\",\"hooked\"],\"names\":[\"record\",\"concurrency_limited\",\"rate_limited\",\"fail_with_hook\",\"fail\",\"approve_order\",\"sleep\",\"run_subtasks\"],\"task_id\":null,\"only_unresolved\":false,\"max_suspect_interruptions\":0,\"excluded_names\":[],\"paused_types\":[]}');
CREATE TABLE `tasks_limits` (
  `bucket_hash` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `override_count` int(11) DEFAULT NULL,
  `limit_key` longtext DEFAULT NULL,
  `definitions` longtext DEFAULT NULL,
  PRIMARY KEY (`bucket_hash`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_limits` VALUES (77135699233577727,'features','tenant',3,'b',NULL);
INSERT INTO `tasks_limits` VALUES (398878468103926400,'features','api',NULL,NULL,'{\"history\":[{\"name\":\"api\",\"count\":1,\"period\":3110400000.0,\"key\":null}],\"handler_names\":[\"rate_limited\"],\"former_handler_names\":[]}');
INSERT INTO `tasks_limits` VALUES (988070507431023657,'features','tenant',NULL,NULL,'{\"history\":[{\"name\":\"tenant\",\"count\":1,\"period\":null,\"key\":\"tenant\"}],\"handler_names\":[\"concurrency_limited\"],\"former_handler_names\":[]}');
CREATE TABLE `tasks_locks` (
  `lock_hash` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `blocked_groups` longtext DEFAULT NULL,
  `conflict_marker` bigint(20) DEFAULT NULL,
  `limit_name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL,
  `limit_key` longtext DEFAULT NULL,
  `holders` longtext DEFAULT NULL,
  `start_counts` longtext DEFAULT NULL,
  `reservations` longtext DEFAULT NULL,
  `check_at` datetime(6) DEFAULT NULL,
  `fairness_cursors` longtext DEFAULT NULL,
  `owner_task_id` bigint(20) DEFAULT NULL,
  PRIMARY KEY (`lock_hash`),
  KEY `tasks_by_check` (`app`,`check_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_locks` VALUES (51650980037526413,'features','[248995399564870279]',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,8);
INSERT INTO `tasks_locks` VALUES (271740158535395051,'default',NULL,NULL,NULL,NULL,'{\"682724362847025440\":[682724362847025439,1]}',NULL,NULL,NULL,NULL,NULL);
INSERT INTO `tasks_locks` VALUES (398878468103926400,'features',NULL,NULL,'api',NULL,NULL,'{\"1804032000.0\":1}',NULL,'2125-09-25 00:00:00.051001',NULL,NULL);
INSERT INTO `tasks_locks` VALUES (545713903112459783,'features','[1145458908820039887]',2964219707681436671,'tenant','a','{\"2964219707681436671\":[2964219707681436670,1]}',NULL,NULL,NULL,NULL,NULL);
CREATE TABLE `tasks_logs` (
  `task_id` bigint(20) NOT NULL,
  `claim_token` bigint(20) NOT NULL,
  `line` int(11) NOT NULL,
  `attempt` int(11) NOT NULL,
  `logged_at` datetime(6) NOT NULL,
  `level` int(11) NOT NULL,
  `message` longtext NOT NULL,
  PRIMARY KEY (`task_id`,`claim_token`,`line`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_logs` VALUES (25,3281582239161015351,0,1,'2027-01-08 20:08:43.013285',20,'failed is here');
INSERT INTO `tasks_logs` VALUES (26,3281582239161015351,0,1,'2027-01-08 20:08:43.013984',20,'retrying is here');
CREATE TABLE `tasks_pauses` (
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `payload_type` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  PRIMARY KEY (`app`,`payload_type`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_pauses` VALUES ('default','paused');
CREATE TABLE `tasks_propagations` (
  `task_id` bigint(20) NOT NULL,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `next_ordinal` int(11) NOT NULL,
  PRIMARY KEY (`task_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_propagations` VALUES (20,'features',0);
CREATE TABLE `tasks_schedules` (
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `source` longtext DEFAULT NULL,
  `revision` bigint(20) NOT NULL DEFAULT 0,
  `paused` smallint(6) NOT NULL DEFAULT 0,
  `removed_at` datetime(6) DEFAULT NULL,
  `next_run_at` datetime(6) DEFAULT NULL,
  `last_scheduled_for` datetime(6) DEFAULT NULL,
  `last_run_at` datetime(6) DEFAULT NULL,
  `last_task_id` bigint(20) DEFAULT NULL,
  `last_status` varchar(16) DEFAULT NULL,
  `definition` longtext NOT NULL,
  PRIMARY KEY (`app`,`name`),
  KEY `tasks_by_next_run` (`app`,`next_run_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_schedules` VALUES ('default','nightly',NULL,4598423575502083377,0,NULL,'2027-01-09 02:00:00.000000',NULL,'2027-01-08 20:08:43.105224',35,NULL,'{\"allow_overlap\":false,\"cron\":\"0 3 * * *\",\"timezone\":\"Europe/Paris\",\"start_at\":null,\"description\":\"\",\"enabled\":true,\"catch_up\":false,\"expires_after\":null,\"task\":\"scheduled\",\"payload\":{\"z\":\"café 🐍 \\u0000 \' \\\\ %\",\"a\":[18446744073709551617,0.1,null]},\"scheduled_in\":null,\"expires_in\":null,\"options\":{\"type\":\"reports\"}}');
INSERT INTO `tasks_schedules` VALUES ('features','fired','file',3714713901025436645,1,NULL,NULL,'2027-01-01 00:00:00.000000','2027-01-08 20:08:38.256263',1,NULL,'{\"allow_overlap\":false,\"cron\":\"0 0 1 1 *\",\"timezone\":\"UTC\",\"start_at\":\"2020-01-01T00:00:00Z\",\"description\":\"\",\"enabled\":true,\"catch_up\":false,\"expires_after\":null,\"task\":\"record\",\"payload\":{\"label\":\"fired\"},\"scheduled_in\":null,\"expires_in\":null,\"options\":{}}');
INSERT INTO `tasks_schedules` VALUES ('features','removed','file',2889146256049790949,0,'2027-01-08 20:08:38.239043',NULL,NULL,NULL,NULL,NULL,'{\"cron\":\"0 0 1 1 *\",\"timezone\":\"UTC\",\"start_at\":\"2020-01-01T00:00:00Z\",\"saved_next_run_at\":\"2020-01-01T00:00:00Z\"}');
CREATE TABLE `tasks_schema` (
  `version` int(11) NOT NULL,
  `oldest_code` int(11) NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_schema` VALUES (2,2);
CREATE TABLE `tasks_signals` (
  `task_id` bigint(20) NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `sent_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `payload` longtext NOT NULL,
  PRIMARY KEY (`task_id`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_signals` VALUES (8,'first','2027-01-08 20:08:38.372801','{\"by\":\"ada\"}');
CREATE TABLE `tasks_statistics` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `recorded_at` datetime(6) NOT NULL,
  `totals` longtext NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=5 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_statistics` VALUES (1,'features','2027-01-08 20:08:39.151436','[[[\"record\",\"default\"],[6,6,0,[283,{\"0\":5,\"4\":1}],[2544573,{\"67\":1,\"72\":1,\"74\":3,\"75\":1}]]],[[\"rate_limited\",\"default\"],[1,1,0,[74,{\"0\":1}],[465276,{\"74\":1}]]],[[\"approve_order\",\"default\"],[1,0,0,[32873,{\"51\":1}],[459176,{\"74\":1}]]],[[\"sleep\",\"default\"],[1,0,0,[5491,{\"35\":1}],[462082,{\"74\":1}]]],[[\"run_subtasks\",\"default\"],[1,0,0,[46111,{\"54\":1}],[467076,{\"74\":1}]]]]');
INSERT INTO `tasks_statistics` VALUES (2,'features','2027-01-08 20:08:42.796278','[[[\"fail\",\"root\"],[1,0,1,[724,{\"18\":1}],[107078,{\"61\":1}]]]]');
INSERT INTO `tasks_statistics` VALUES (3,'default','2027-01-08 20:08:42.941748','[[[\"completed\",\"default\"],[1,1,0,[180,{\"6\":1}],[64353,{\"57\":1}]]]]');
INSERT INTO `tasks_statistics` VALUES (4,'default','2027-01-08 20:08:43.035934','[[[\"failed\",\"default\"],[1,0,1,[538,{\"15\":1}],[53180,{\"55\":1}]]],[[\"retrying\",\"default\"],[1,0,1,[275,{\"9\":1}],[50134,{\"55\":1}]]]]');
CREATE TABLE `tasks_steps` (
  `task_id` bigint(20) NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `kind` varchar(16) NOT NULL,
  `state` varchar(16) NOT NULL,
  `created_at` datetime(6) NOT NULL DEFAULT utc_timestamp(6),
  `deadline` datetime(6) DEFAULT NULL,
  `result` longtext DEFAULT NULL,
  PRIMARY KEY (`task_id`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_steps` VALUES (8,'charge','step','finished','2027-01-08 20:08:38.830550',NULL,'\"charge\"');
INSERT INTO `tasks_steps` VALUES (8,'first','signal','finished','2027-01-08 20:08:38.840612',NULL,'{\"by\":\"ada\"}');
INSERT INTO `tasks_steps` VALUES (8,'second','signal','waiting','2027-01-08 20:08:38.846244',NULL,NULL);
INSERT INTO `tasks_steps` VALUES (10,'sleep','sleep','waiting','2027-01-08 20:08:38.857364','2125-08-02 20:08:38.857088',NULL);
INSERT INTO `tasks_steps` VALUES (11,'subtasks','subtasks','waiting','2027-01-08 20:08:38.900824',NULL,'[0,2]');
CREATE TABLE `tasks_throttles` (
  `app` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `name` varchar(190) CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin NOT NULL,
  `acquired_at` datetime(6) NOT NULL,
  PRIMARY KEY (`app`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `tasks_throttles` VALUES ('default','lazy','2027-01-08 20:08:43.110089');
