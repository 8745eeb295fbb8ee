-- A table in format version 1. Every later release must open it, so never change this file.
CREATE EXTENSION vector;
CREATE TABLE thena_memory (
    id text NOT NULL,
    dataset text NOT NULL,
    text text NOT NULL,
    payload jsonb NOT NULL,
    embedding vector(3) NOT NULL,
    PRIMARY KEY (id, dataset)
);
CREATE INDEX ON thena_memory (dataset);
CREATE INDEX ON thena_memory USING gin (payload jsonb_path_ops);
CREATE INDEX ON thena_memory USING hnsw (embedding vector_cosine_ops);
COMMENT ON TABLE thena_memory IS 'thena-memory-1';
INSERT INTO thena_memory VALUES
    ('cat', 'pets', 'Cats purr.', '{"legs": 4, "née": "Zoë", "toys": ["ball"]}', '[1,0,0]'),
    ('rain', 'default', 'Rain falls.', '{}', '[0,1,0]');
