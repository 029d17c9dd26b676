CREATE TABLE migrations (version BIGINT NOT NULL);

CREATE TABLE threads (
  id TEXT PRIMARY KEY,
  listed BIGINT NOT NULL,
  archived BIGINT NOT NULL,
  created_ms BIGINT NOT NULL,
  updated_ms BIGINT NOT NULL,
  recency_ms BIGINT NOT NULL,
  source_kind TEXT NOT NULL,
  provider TEXT NOT NULL,
  cwd TEXT NOT NULL,
  parent_id TEXT,
  attached_to TEXT,
  project_id TEXT,
  section_id TEXT,
  section_position BIGINT NOT NULL,
  unread TEXT NOT NULL,
  read_revision TEXT NOT NULL,
  details {bytes} NOT NULL
);
-- Active and archived threads have separate indexes. Each covers the common filter
-- columns, so that a list reads only the rows that it returns.
CREATE INDEX active_by_creation ON threads (created_ms, id, source_kind, provider, cwd) WHERE listed = 1 AND archived = 0;
CREATE INDEX active_by_update ON threads (updated_ms, id, source_kind, provider, cwd) WHERE listed = 1 AND archived = 0;
CREATE INDEX active_by_recency ON threads (recency_ms, id, source_kind, provider, cwd) WHERE listed = 1 AND archived = 0;
CREATE INDEX archived_by_creation ON threads (created_ms, id, source_kind, provider, cwd) WHERE listed = 1 AND archived = 1;
CREATE INDEX archived_by_update ON threads (updated_ms, id, source_kind, provider, cwd) WHERE listed = 1 AND archived = 1;
CREATE INDEX archived_by_recency ON threads (recency_ms, id, source_kind, provider, cwd) WHERE listed = 1 AND archived = 1;
CREATE INDEX unlisted_by_update ON threads (updated_ms) WHERE listed = 0 AND parent_id IS NULL;
CREATE INDEX threads_by_parent ON threads (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX threads_by_attachment ON threads (attached_to) WHERE attached_to IS NOT NULL;
CREATE INDEX threads_by_project ON threads (project_id, recency_ms) WHERE project_id IS NOT NULL;
CREATE INDEX threads_by_section ON threads (section_id, section_position) WHERE section_id IS NOT NULL;

CREATE TABLE heads (
  thread_id TEXT PRIMARY KEY,
  holder TEXT NOT NULL,
  yielding BIGINT NOT NULL,
  head {bytes} NOT NULL
);

-- Turns, items and history of one thread get their ordinals from one counter.
CREATE TABLE turns (
  thread_id TEXT NOT NULL,
  ordinal BIGINT NOT NULL,
  id TEXT NOT NULL,
  last_ordinal BIGINT NOT NULL,
  body {bytes} NOT NULL,
  context {bytes} NOT NULL,
  PRIMARY KEY (thread_id, ordinal)
);
CREATE INDEX turns_by_id ON turns (thread_id, id);

CREATE TABLE items (
  thread_id TEXT NOT NULL,
  ordinal BIGINT NOT NULL,
  turn_id TEXT NOT NULL,
  id TEXT NOT NULL,
  kind TEXT NOT NULL,
  started_ms BIGINT NOT NULL,
  completed_ms BIGINT NOT NULL,
  body {bytes} NOT NULL,
  PRIMARY KEY (thread_id, ordinal)
);

CREATE TABLE history (
  thread_id TEXT NOT NULL,
  ordinal BIGINT NOT NULL,
  body {bytes} NOT NULL,
  PRIMARY KEY (thread_id, ordinal)
);

-- The searchable, case-folded text of each item. Ordinal 0 is the title.
CREATE TABLE messages (
  id {serial},
  thread_id TEXT NOT NULL,
  ordinal BIGINT NOT NULL,
  folded TEXT NOT NULL
);
CREATE INDEX messages_by_thread ON messages (thread_id, ordinal);
{search index};

CREATE TABLE blobs (hash TEXT PRIMARY KEY, body {bytes} NOT NULL);

CREATE TABLE records (
  owner TEXT NOT NULL,
  kind TEXT NOT NULL,
  name TEXT NOT NULL,
  place BIGINT NOT NULL,
  body {bytes} NOT NULL,
  PRIMARY KEY (owner, kind, name)
);
CREATE INDEX records_by_name ON records (name, kind, owner);

{fleet tables};
