-- An agent's token reads only its own tasks, unless it has read_all.
ALTER TABLE tokens ADD COLUMN read_all boolean NOT NULL DEFAULT false;

-- The SHA-256 of each first-run code that has not been used.
CREATE TABLE setup_codes (hash bytea PRIMARY KEY);

ALTER TABLE records ADD COLUMN deadline timestamptz;
CREATE INDEX records_by_deadline ON records (workspace, kind, deadline, queued) WHERE deadline IS NOT NULL;
CREATE INDEX records_asked ON records (workspace, kind, created) WHERE kind IN ('whisper', 'deliberation');

-- Heads that a server remembers and the log lacks. From here the other servers learn of a loss.
CREATE TABLE lost_heads (
    workspace text COLLATE "C" NOT NULL,
    recovery  bigint           NOT NULL,
    size      bigint           NOT NULL,
    tip       bytea            NOT NULL, -- the last Merkle hash of the last entry
    PRIMARY KEY (workspace, recovery, size, tip)
);

-- held_heads returns the workspaces whose logs hold the given heads.
CREATE FUNCTION held_heads(spaces text[], sizes bigint[], tips bytea[]) RETURNS SETOF text LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT h.workspace FROM unnest(spaces, sizes, tips) AS h (workspace, size, tip)
    WHERE h.tip = (
        SELECT substr(e.hashes, length(e.hashes) - 31) FROM entries e WHERE e.workspace = h.workspace AND e.seq = h.size - 1
    );
END $$;

-- A server that is still running from before this migration no longer finds the function that it calls.
DROP FUNCTION append_batch;

-- move_heads starts every commit. It fails with SQLSTATE CH002 for a server that does not know the schema, and with
-- CH001 unless each head is still at the batch that the server saw (0 for a new workspace). Null settings stay.
CREATE FUNCTION move_heads(
    known_schema bigint, this_batch bigint,
    spaces text[], seen bigint[], sizes bigint[], times timestamptz[], links bytea[], edges bytea[], configs bytea[]
) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_material = off AS $$
DECLARE
    updated  bigint;
    inserted bigint := 0;
BEGIN
    SET LOCAL lock_timeout = '250ms';
    SET LOCAL client_min_messages = warning; -- all that tells of a cancelled wait for the standby is a warning
    IF NOT EXISTS (SELECT FROM chapd_migrations WHERE version = known_schema) THEN
        RAISE 'this server is older than the database''s schema' USING ERRCODE = 'CH002';
    END IF;

    UPDATE workspaces w
    SET batch = CASE WHEN h.size = w.size THEN w.batch ELSE this_batch END,
        size = h.size, arrived = h.arrived, link = h.link, edge = h.edge, settings = coalesce(h.settings, w.settings)
    FROM unnest(spaces, seen, sizes, times, links, edges, configs)
        AS h (workspace, batch, size, arrived, link, edge, settings)
    WHERE w.workspace = h.workspace AND w.batch = h.batch;
    GET DIAGNOSTICS updated = ROW_COUNT;

    IF 0 = ANY (seen) THEN
        INSERT INTO workspaces
        SELECT h.workspace, this_batch, h.size, h.arrived, h.link, h.edge, h.settings
        FROM unnest(spaces, seen, sizes, times, links, edges, configs)
            AS h (workspace, batch, size, arrived, link, edge, settings)
        WHERE h.batch = 0
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS inserted = ROW_COUNT;
    END IF;
    IF updated + inserted <> coalesce(cardinality(spaces), 0) THEN
        RAISE 'another server appended first' USING ERRCODE = 'CH001';
    END IF;
END $$;

-- The openings of an entry's sealed values, as JSON. Erasing content deletes them, and leaves the entry as it is.
CREATE TABLE openings (
    workspace text COLLATE "C" NOT NULL,
    seq       bigint           NOT NULL,
    data      bytea            NOT NULL,
    PRIMARY KEY (workspace, seq)
);

-- webhooks lists every destination of notices, email and Slack too. It may have asked for a pause, or said that it is gone.
ALTER TABLE webhooks ADD COLUMN paused_until timestamptz NOT NULL DEFAULT 'epoch', ADD COLUMN gone boolean NOT NULL DEFAULT false;
ALTER TABLE webhook_cursors DROP COLUMN failures, DROP COLUMN not_until;

-- What the log has given rise to, and is yet to be sent. No row holds a task's content.
CREATE TABLE notices (
    workspace   text COLLATE "C" NOT NULL,
    id          text COLLATE "C" NOT NULL,
    destination text COLLATE "C" NOT NULL,
    recipient   text COLLATE "C" NOT NULL, -- a person, or empty
    task_id     text COLLATE "C" NOT NULL,
    seq         bigint           NOT NULL,
    type        text             NOT NULL,
    due         timestamptz      NOT NULL,
    once        boolean          NOT NULL, -- it is kept as 'sent' until its round ends, so that it is not made again
    body        bytea            NOT NULL, -- JSON
    state       text             NOT NULL DEFAULT 'queued', -- or 'sent', or 'set_aside'
    error       text             NOT NULL DEFAULT '',
    PRIMARY KEY (workspace, id)
);
CREATE INDEX notices_queued ON notices (workspace, destination, recipient, due, seq) WHERE state = 'queued';
CREATE INDEX notices_once ON notices (workspace, task_id) WHERE once;
CREATE INDEX notices_set_aside ON notices (workspace, seq) WHERE state = 'set_aside';

-- One recipient's notices are sent in order, by the server that holds this row.
CREATE TABLE notice_queues (
    workspace   text COLLATE "C" NOT NULL,
    destination text COLLATE "C" NOT NULL,
    recipient   text COLLATE "C" NOT NULL,
    holder      bigint           NOT NULL DEFAULT 0,
    not_until   timestamptz      NOT NULL DEFAULT 'epoch', -- the end of a lease, a backoff or a digest's interval
    failures    integer          NOT NULL DEFAULT 0,
    rejections  integer          NOT NULL DEFAULT 0,
    error       text             NOT NULL DEFAULT '',
    PRIMARY KEY (workspace, destination, recipient)
);

CREATE TABLE notice_choices (
    workspace   text COLLATE "C" NOT NULL,
    participant text COLLATE "C" NOT NULL,
    muted       text[]           NOT NULL,
    PRIMARY KEY (workspace, participant)
);

-- A token's kind is empty, 'session' for a session's access to the workspace, or 'invitation' for a link.
ALTER TABLE tokens ADD COLUMN kind text NOT NULL DEFAULT '';

-- Sign-ins, by the SHA-256 of their secrets.
CREATE TABLE sessions (
    hash       bytea PRIMARY KEY,
    identity   bytea       NOT NULL, -- the verified claims, as JSON
    expires    timestamptz NOT NULL,
    workspaces text[]      NOT NULL,
    created    timestamptz NOT NULL
);
CREATE INDEX sessions_by_expiry ON sessions (expires);
CREATE INDEX records_for_sign_in ON records (kind, id) WHERE kind IN ('invitation', 'sign-in-index');

-- The schemas that hold workspaces, as fixed at the first start. An empty name stands for this schema.
CREATE TABLE shards (number integer PRIMARY KEY, schema text NOT NULL);

-- A commit now fills in blocks itself. On Citus a trigger would run on a worker, which does not know the shard.
DROP FUNCTION index_block CASCADE;

-- The search index. All of it is derived from the entries, some time after their commit.

CREATE TABLE index_cursors (
    workspace text COLLATE "C" PRIMARY KEY,
    next_seq  bigint NOT NULL,
    version   bigint NOT NULL -- grows with each step of the index, and with each erasure
);

-- Each round of review, and each task that has had none. It holds no content.
CREATE TABLE rounds (
    workspace text COLLATE "C" NOT NULL,
    task_id   text COLLATE "C" NOT NULL,
    round     integer          NOT NULL,
    task_seq  bigint           NOT NULL,
    at        timestamptz      NOT NULL,
    data      bytea            NOT NULL, -- JSON
    PRIMARY KEY (workspace, task_id, round)
);
CREATE INDEX rounds_by_time ON rounds (workspace, (task_seq / 16384), at);

-- The hashed words and facts by which a task is found. A key's high bits are task_seq / 16384, so that a
-- search reads the newest tasks first and can stop, and new keys land in a small part of the index.
CREATE TABLE task_keys (
    workspace text COLLATE "C" NOT NULL,
    task_id   text COLLATE "C" NOT NULL,
    task_seq  bigint           NOT NULL,
    seq       bigint,                    -- if the keys can be erased, an entry whose erasure takes them all
    keys      bigint[]         NOT NULL
);
ALTER TABLE task_keys ALTER keys SET STORAGE EXTERNAL, ALTER keys SET STATISTICS 0;
CREATE INDEX task_keys_by_key ON task_keys USING gin (keys) WITH (gin_pending_list_limit = 64);
CREATE INDEX task_keys_by_entry ON task_keys (workspace, seq) WHERE seq IS NOT NULL;

-- What each agent stored on the latest day that it stored anything. Each server adds its count every few seconds.
CREATE TABLE daily_bytes (
    workspace   text COLLATE "C" NOT NULL,
    participant text COLLATE "C" NOT NULL,
    day         date             NOT NULL,
    bytes       bigint           NOT NULL,
    PRIMARY KEY (workspace, participant)
);
