PRAGMA user_version = 1;
CREATE TABLE results (
    key TEXT NOT NULL, position INTEGER NOT NULL, value TEXT NOT NULL, PRIMARY KEY (key, position)
) WITHOUT ROWID;
INSERT INTO results VALUES ('a-key', 0, '{"calls": [{"name": "reroute", "arguments": {"depot": 77}, "id": "call_1"}], "finish_reason": "tool_calls"}');
