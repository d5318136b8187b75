-- A producer needs no Python: one INSERT adds tasks, and only `name` is required.
INSERT INTO tasks (app, name, payload_type, payload) VALUES
    ('shop', 'welcome', 'email', '{"user_id": 7}'),
    ('billing', 'welcome', 'email', '{"user_id": 8}');
