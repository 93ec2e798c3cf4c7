-- Turns a ledger of format 1 into one of format 2. No recorded row changes.

-- Where each attempt is that still has something to do.
CREATE TABLE stages (
  attempt TEXT PRIMARY KEY REFERENCES attempts,
  stage TEXT NOT NULL,
  evidence TEXT NOT NULL
) STRICT;

CREATE TABLE rulings (
  grading INTEGER PRIMARY KEY REFERENCES gradings,
  rule TEXT NOT NULL,
  evidence TEXT NOT NULL,
  awaits TEXT
) STRICT;
CREATE INDEX rulings_that_await ON rulings (awaits) WHERE awaits NOT NULL;

CREATE TABLE controls (
  id INTEGER PRIMARY KEY,
  checks TEXT NOT NULL,
  work TEXT NOT NULL,
  attempt TEXT REFERENCES attempts,
  batch TEXT NOT NULL REFERENCES batches,
  runner TEXT NOT NULL REFERENCES runners,
  passed INTEGER NOT NULL,
  results INTEGER NOT NULL,
  started_at TEXT NOT NULL,
  run TEXT NOT NULL
) STRICT;
CREATE INDEX controls_by_checks ON controls (checks, work);

-- An older labctl may have opened the ledger just before this change. It names no format, and so cannot begin to run.
ALTER TABLE runners ADD COLUMN format INTEGER;
CREATE TRIGGER runners_know_the_format BEFORE INSERT ON runners WHEN new.format IS NULL
BEGIN SELECT raise(ABORT, 'a newer labctl has upgraded this ledger'); END;

ALTER TABLE lab ADD COLUMN location TEXT;
ALTER TABLE attempts ADD COLUMN work_digest TEXT;
ALTER TABLE attempts ADD COLUMN slept_seconds REAL;
ALTER TABLE gradings ADD COLUMN score REAL;
-- It has no reference, since the earlier batch may be deleted.
ALTER TABLE trials ADD COLUMN replay_of TEXT;
CREATE INDEX fingerprints_by_attempt ON fingerprints (attempt);

-- What the gateway has metered, and beside it what the agent says of itself. `charged` is null in a row from format 1.
ALTER TABLE reports ADD COLUMN cache_write_tokens INTEGER;
ALTER TABLE reports ADD COLUMN tokens_metered INTEGER NOT NULL DEFAULT 0;
ALTER TABLE reports ADD COLUMN cost_metered INTEGER NOT NULL DEFAULT 0;
ALTER TABLE reports ADD COLUMN reported_input_tokens INTEGER;
ALTER TABLE reports ADD COLUMN reported_cached_tokens INTEGER;
ALTER TABLE reports ADD COLUMN reported_output_tokens INTEGER;
ALTER TABLE reports ADD COLUMN reported_cost REAL;
ALTER TABLE reports ADD COLUMN charged REAL;

CREATE TABLE model_requests (
  attempt TEXT NOT NULL REFERENCES attempts,
  number INTEGER NOT NULL,
  request TEXT NOT NULL,
  PRIMARY KEY (attempt, number)
) STRICT;

-- What each agent has read of its guidance. `watched` lists the kinds of which any use would have been seen.
ALTER TABLE attempts ADD COLUMN watched TEXT;
CREATE TABLE uptake (
  attempt TEXT NOT NULL REFERENCES attempts,
  kind TEXT NOT NULL,
  name TEXT NOT NULL,
  missing INTEGER NOT NULL,
  step INTEGER,
  PRIMARY KEY (attempt, kind, name, missing)
) STRICT;

-- Which attempts have been reviewed, what each shows, and what has been decided about each finding. Notes stay in
-- `findings`, and count as sightings when they are read.
CREATE TABLE reviews (
  attempt TEXT NOT NULL REFERENCES attempts,
  source TEXT NOT NULL,
  dropped INTEGER NOT NULL,
  PRIMARY KEY (attempt, source)
) STRICT;

CREATE TABLE sightings (
  attempt TEXT NOT NULL REFERENCES attempts,
  finding TEXT NOT NULL,
  source TEXT NOT NULL,
  class TEXT NOT NULL,
  text TEXT NOT NULL,
  severity TEXT,
  recommendation TEXT,
  page TEXT,
  citations TEXT NOT NULL,
  seconds REAL,
  tokens INTEGER,
  weight REAL NOT NULL,
  PRIMARY KEY (attempt, finding)
) STRICT;
CREATE INDEX sightings_by_finding ON sightings (finding);

CREATE TABLE curation (
  finding TEXT PRIMARY KEY,
  state TEXT NOT NULL,
  reason TEXT,
  class TEXT,
  text TEXT,
  severity TEXT,
  recommendation TEXT,
  ticket TEXT,
  merged_into TEXT,
  merged_by_model INTEGER NOT NULL,
  fixed_by TEXT,
  changed_at TEXT NOT NULL
) STRICT;

-- Format 1 kept only an attempt's phases, from which its stage follows.
INSERT INTO stages
SELECT
  id,
  CASE
    WHEN ended_at IS NULL AND phase = 'removing' THEN 'saving'
    WHEN ended_at IS NULL THEN coalesce(phase, 'starting')
    WHEN EXISTS (SELECT 1 FROM workers WHERE attempt = id_of_attempt AND state = 'unsaved') THEN 'unsaved'
    WHEN saved_entries IS NULL AND has_worked THEN 'saving-late'
    ELSE 'removing'
  END,
  json_object(
    'terms', json_object('round', 1 + (SELECT count(*) FROM gradings WHERE attempt = id_of_attempt AND kind = 'round')),
    'turn', CASE WHEN ending NOT NULL THEN json_object('recorded_cause', ending) END)
FROM (
  SELECT
    *,
    id AS id_of_attempt,
    (SELECT name FROM phases WHERE attempt = attempts.id ORDER BY rowid DESC LIMIT 1) AS phase,
    EXISTS (SELECT 1 FROM phases WHERE attempt = attempts.id AND name = 'working') AS has_worked
  FROM attempts
  WHERE ended_at IS NULL OR id IN (SELECT attempt FROM workers WHERE removed_at IS NULL));
