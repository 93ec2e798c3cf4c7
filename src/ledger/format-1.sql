-- The ledger of format 1, on which later formats build. docs/ledger.md describes every table and column.

CREATE TABLE lab (
  id TEXT NOT NULL,
  path TEXT NOT NULL
) STRICT;

CREATE TABLE batches (
  id TEXT PRIMARY KEY,
  kind TEXT NOT NULL,
  runtime TEXT NOT NULL,
  settings TEXT NOT NULL,
  stop TEXT,
  paused_until TEXT,
  started_at TEXT NOT NULL
) STRICT;

CREATE TABLE runners (
  id TEXT PRIMARY KEY,
  batch TEXT REFERENCES batches,
  pid INTEGER NOT NULL,
  paused TEXT,
  started_at TEXT NOT NULL,
  heartbeat_at TEXT NOT NULL,
  lease_ends_at TEXT NOT NULL,
  ended_at TEXT
) STRICT;

CREATE TABLE inputs (
  batch TEXT NOT NULL REFERENCES batches,
  path TEXT NOT NULL,
  digest TEXT NOT NULL,
  executable INTEGER NOT NULL,
  PRIMARY KEY (batch, path)
) STRICT;

CREATE TABLE pins (
  batch TEXT NOT NULL REFERENCES batches,
  name TEXT NOT NULL,
  value TEXT NOT NULL,
  PRIMARY KEY (batch, name)
) STRICT;

CREATE TABLE trials (
  id TEXT PRIMARY KEY,
  batch TEXT NOT NULL REFERENCES batches,
  assignment TEXT,
  tier INTEGER,
  variant TEXT NOT NULL,
  repeat INTEGER NOT NULL,
  stack TEXT NOT NULL,
  agent TEXT NOT NULL,
  model TEXT,
  hints TEXT,
  waivers TEXT NOT NULL,
  state TEXT NOT NULL,
  not_before TEXT,
  verdict TEXT
) STRICT;
CREATE INDEX trials_by_verdict ON trials (batch, assignment, variant, verdict);
CREATE INDEX trials_by_state ON trials (batch, state);

CREATE TABLE attempts (
  id TEXT PRIMARY KEY,
  trial TEXT NOT NULL REFERENCES trials,
  retry_of TEXT REFERENCES attempts,
  runner TEXT REFERENCES runners,
  final INTEGER NOT NULL DEFAULT 0,
  used_retry INTEGER NOT NULL DEFAULT 0,
  ending TEXT,
  prompt TEXT,
  limits TEXT,
  host TEXT,
  agent_status INTEGER,
  agent_seconds REAL,
  saved_entries INTEGER,
  saved_bytes INTEGER,
  omitted_entries INTEGER,
  started_at TEXT NOT NULL,
  ended_at TEXT,
  freed_at TEXT
) STRICT;
CREATE INDEX attempts_by_trial ON attempts (trial);
CREATE INDEX open_attempts ON attempts (runner) WHERE ended_at IS NULL;
CREATE UNIQUE INDEX one_final_attempt ON attempts (trial) WHERE final;

CREATE TABLE gradings (
  id INTEGER PRIMARY KEY,
  attempt TEXT NOT NULL REFERENCES attempts,
  kind TEXT NOT NULL,
  batch TEXT REFERENCES batches,
  verdict TEXT NOT NULL,
  cause TEXT,
  reason TEXT,
  graded_at TEXT NOT NULL
) STRICT;
CREATE INDEX gradings_by_attempt ON gradings (attempt);
CREATE INDEX regraded_attempts ON gradings (attempt) WHERE kind = 'regrade';

CREATE TABLE criteria (
  grading INTEGER NOT NULL REFERENCES gradings,
  position INTEGER NOT NULL,
  name TEXT NOT NULL,
  passed INTEGER NOT NULL,
  skipped INTEGER NOT NULL,
  evidence TEXT NOT NULL,
  PRIMARY KEY (grading, position)
) STRICT;

CREATE TABLE phases (
  attempt TEXT NOT NULL REFERENCES attempts,
  name TEXT NOT NULL,
  started_at TEXT NOT NULL,
  seconds REAL
) STRICT;
CREATE INDEX phases_by_attempt ON phases (attempt);

CREATE TABLE usage (
  attempt TEXT NOT NULL REFERENCES attempts,
  service TEXT NOT NULL,
  peak_memory INTEGER,
  cpu_seconds REAL,
  network_bytes INTEGER,
  disk_bytes INTEGER,
  out_of_memory INTEGER NOT NULL,
  restarts INTEGER NOT NULL,
  PRIMARY KEY (attempt, service)
) STRICT;

CREATE TABLE reports (
  attempt TEXT PRIMARY KEY REFERENCES attempts,
  format TEXT NOT NULL,
  turns INTEGER NOT NULL,
  tool_calls INTEGER NOT NULL,
  input_tokens INTEGER,
  cached_tokens INTEGER,
  output_tokens INTEGER,
  cost REAL,
  last_message TEXT,
  inherited INTEGER NOT NULL
) STRICT;

CREATE TABLE requests (
  attempt TEXT NOT NULL REFERENCES attempts,
  via TEXT NOT NULL,
  method TEXT NOT NULL,
  target TEXT NOT NULL,
  status INTEGER NOT NULL,
  allowed INTEGER NOT NULL,
  count INTEGER NOT NULL
) STRICT;
CREATE INDEX requests_by_attempt ON requests (attempt);

CREATE TABLE messages (
  id INTEGER PRIMARY KEY,
  at TEXT NOT NULL,
  attempt TEXT NOT NULL REFERENCES attempts,
  sender TEXT NOT NULL,
  text TEXT NOT NULL,
  mark TEXT,
  UNIQUE (attempt, sender, mark)
) STRICT;

CREATE TABLE events (
  id INTEGER PRIMARY KEY,
  at TEXT NOT NULL,
  batch TEXT NOT NULL REFERENCES batches,
  attempt TEXT REFERENCES attempts,
  kind TEXT NOT NULL,
  text TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_batch ON events (batch);
CREATE INDEX events_by_attempt ON events (attempt);
CREATE TRIGGER events_are_not_changed BEFORE UPDATE ON events
BEGIN SELECT raise(ABORT, 'events are append-only'); END;
CREATE TRIGGER events_are_not_deleted BEFORE DELETE ON events
BEGIN SELECT raise(ABORT, 'events are append-only'); END;

CREATE TABLE fingerprints (
  attempt TEXT NOT NULL REFERENCES attempts,
  digest TEXT NOT NULL,
  path TEXT NOT NULL,
  PRIMARY KEY (digest, attempt)
) STRICT;

CREATE TABLE findings (
  id INTEGER PRIMARY KEY,
  at TEXT NOT NULL,
  attempt TEXT NOT NULL REFERENCES attempts,
  class TEXT NOT NULL,
  text TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX findings_by_attempt ON findings (attempt, class, text);

CREATE TABLE workers (
  id TEXT PRIMARY KEY,
  batch TEXT NOT NULL REFERENCES batches,
  attempt TEXT REFERENCES attempts,
  runner TEXT REFERENCES runners,
  number INTEGER,
  role TEXT NOT NULL,
  stack TEXT NOT NULL,
  state TEXT NOT NULL,
  site TEXT,
  created_at TEXT NOT NULL,
  removed_at TEXT
) STRICT;
CREATE INDEX workers_by_attempt ON workers (attempt);
CREATE UNIQUE INDEX one_worker_per_number ON workers (number) WHERE removed_at IS NULL;

-- One row per ended attempt. `checked` is the newest run of the checks, preferring one that gave
-- a verdict; `ruling` is the operator's newest override.
CREATE VIEW results AS
SELECT
  attempts.id AS attempt, trials.id AS trial, batches.id AS batch, batches.kind AS batch_kind,
  trials.assignment, trials.tier, trials.variant, trials.repeat, trials.stack, trials.agent, trials.model,
  trials.hints, trials.waivers,
  batches.runtime, attempts.final, attempts.retry_of,
  coalesce(ruling.verdict, checked.verdict, 'none') AS verdict,
  coalesce(checked.cause, attempts.ending) AS cause,
  coalesce(ruling.reason, checked.reason) AS reason,
  ruling.id IS NOT NULL AS overridden,
  trials.agent != 'operator' AND EXISTS (
    SELECT 1 FROM events WHERE attempt = attempts.id
    AND kind IN ('exec', 'shell', 'copy', 'forward', 'message', 'feedback')) AS aided,
  checked.id AS grading,
  attempts.agent_status, attempts.agent_seconds, attempts.started_at, attempts.ended_at
FROM attempts
JOIN trials ON trials.id = attempts.trial
JOIN batches ON batches.id = trials.batch
LEFT JOIN gradings AS checked ON checked.id = (
  SELECT id FROM gradings WHERE attempt = attempts.id AND kind IN ('checks', 'regrade')
  ORDER BY verdict != 'none' DESC, id DESC LIMIT 1)
LEFT JOIN gradings AS ruling ON ruling.id = (
  SELECT max(id) FROM gradings WHERE attempt = attempts.id AND kind = 'override')
WHERE attempts.ended_at IS NOT NULL;

-- Counting verdicts over the whole ledger then needs only an index.
CREATE TRIGGER trials_keep_their_verdict AFTER INSERT ON gradings
BEGIN
    UPDATE trials SET verdict = (SELECT verdict FROM results WHERE attempt = new.attempt)
    WHERE id = (SELECT trial FROM attempts WHERE id = new.attempt AND final);
END;
