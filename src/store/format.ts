/** Each makes the next version of the store from the one before, starting with an empty file. */
export const MIGRATIONS = [
  `CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
  CREATE TABLE responses (
    id TEXT PRIMARY KEY,
    parent TEXT,
    runner TEXT, -- the server that is making it; null once it has ended
    object TEXT, -- without its output; null once it is deleted and only its descendants need it
    created_at INTEGER NOT NULL
  );
  CREATE INDEX responses_by_parent ON responses (parent) WHERE parent IS NOT NULL;
  CREATE INDEX responses_by_runner ON responses (runner) WHERE runner IS NOT NULL;
  CREATE TABLE conversations (id TEXT PRIMARY KEY, created_at INTEGER NOT NULL, metadata TEXT NOT NULL);
  CREATE TABLE items (place INTEGER PRIMARY KEY, list TEXT NOT NULL, id TEXT NOT NULL, entry TEXT NOT NULL);
  CREATE INDEX items_by_list ON items (list, place);
  CREATE INDEX items_by_id ON items (id, list);`,

  `ALTER TABLE responses ADD COLUMN conversation TEXT;
  -- The name of its KV in the worker.
  ALTER TABLE responses ADD COLUMN session TEXT;
  WITH RECURSIVE chains (id, root) AS (
    SELECT id, id FROM responses WHERE parent IS NULL
    UNION ALL SELECT responses.id, root FROM responses JOIN chains ON parent = chains.id
  )
  UPDATE responses
    SET conversation = object ->> '$.conversation.id', session = coalesce(object ->> '$.conversation.id', root)
    FROM chains WHERE chains.id = responses.id;
  CREATE INDEX responses_by_conversation ON responses (conversation) WHERE conversation IS NOT NULL;
  CREATE INDEX responses_by_session ON responses (session);
  CREATE TABLE deleted_sessions (name TEXT PRIMARY KEY);
  CREATE TABLE approvals (key TEXT PRIMARY KEY, response TEXT NOT NULL, entry TEXT);
  CREATE INDEX approvals_by_response ON approvals (response);`,
];

/** Kept in SQLite's `user_version`. It covers the tables and the JSON in them. */
export const FORMAT_VERSION = MIGRATIONS.length;
