-- A database as version 1 of the tables holds it. Every later release must open it: never edit this.
CREATE TABLE thena_tables (version INTEGER NOT NULL);
CREATE TABLE thena_runs (
    run_id TEXT NOT NULL PRIMARY KEY,
    status TEXT NOT NULL,
    owner TEXT,
    lease_until DOUBLE PRECISION NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    entry_count INTEGER NOT NULL
);
CREATE TABLE thena_entries (
    run_id TEXT NOT NULL REFERENCES thena_runs ON DELETE CASCADE,
    number INTEGER NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (run_id, number)
);
INSERT INTO thena_tables VALUES (1);
INSERT INTO thena_runs VALUES ('old', 'paused', NULL, 0, 1767225600, 2);
INSERT INTO thena_entries VALUES ('old', 1, CAST('[1]' AS BLOB)), ('old', 2, CAST('[2]' AS BLOB));
