-- The log, and the state that the rules derive from it. Every key starts with the workspace.

-- A workspace's head. Whoever appends must hold this row.
CREATE TABLE workspaces (
    workspace text COLLATE "C" PRIMARY KEY,
    batch     bigint      NOT NULL, -- the random id of the batch that appended last
    size      bigint      NOT NULL,
    arrived   timestamptz NOT NULL,
    link      bytea       NOT NULL, -- the head of the chain
    edge      bytea       NOT NULL, -- the right edge of the Merkle tree
    settings  bytea       NOT NULL  -- JSON
) WITH (fillfactor = 50);

CREATE TABLE entries (
    workspace text COLLATE "C" NOT NULL,
    seq       bigint           NOT NULL,
    arrived   timestamptz      NOT NULL,
    envelope  bytea            NOT NULL, -- the bytes that were hashed; jsonb would change them
    prev_hash text             NOT NULL,
    result    bytea,
    hashes    bytea            NOT NULL, -- the Merkle hashes that this leaf completes
    batch     bigint           NOT NULL, -- tells a server whether a commit that it lost sight of was its own
    refused   boolean          NOT NULL,
    method    text COLLATE "C" NOT NULL,
    sender    text COLLATE "C" NOT NULL,
    task_id   text COLLATE "C" NOT NULL,
    PRIMARY KEY (workspace, seq)
);
CREATE INDEX entries_by_task ON entries (workspace, task_id, seq) WHERE task_id <> '';
CREATE INDEX entries_refused ON entries (workspace, seq) WHERE refused;

-- The senders and methods in each complete block of 256 entries. They repeat so
-- much that an index of every entry would cost many times more to keep.
CREATE TABLE blocks (
    workspace text COLLATE "C" NOT NULL,
    name      text COLLATE "C" NOT NULL,
    first_seq bigint           NOT NULL,
    PRIMARY KEY (workspace, name, first_seq)
);

CREATE FUNCTION index_block() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO blocks
    SELECT DISTINCT workspace, unnest(ARRAY[sender, method]), NEW.seq - 255
    FROM entries WHERE workspace = NEW.workspace AND seq BETWEEN NEW.seq - 255 AND NEW.seq
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER block_complete AFTER INSERT ON entries
    FOR EACH ROW WHEN (NEW.seq % 256 = 255) EXECUTE FUNCTION index_block();

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the audit log is append-only: % is refused', TG_OP;
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON entries
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Members, tasks and whatever else a profile keeps. Only the rules read data.
CREATE TABLE records (
    workspace text COLLATE "C" NOT NULL,
    kind      text COLLATE "C" NOT NULL,
    id        bytea            NOT NULL, -- callers choose some ids, and text cannot hold NUL
    state     text COLLATE "C" NOT NULL,
    created   bigint           NOT NULL,
    queued    bigint           NOT NULL,
    due       timestamptz,
    data      bytea            NOT NULL, -- JSON
    PRIMARY KEY (workspace, kind, id)
);
CREATE INDEX records_by_state ON records (workspace, kind, state, created) WHERE state <> '';
CREATE INDEX records_queued ON records (workspace, kind, queued) WHERE queued <> 0;
CREATE INDEX records_due ON records (due) WHERE due IS NOT NULL;

-- The write path is in functions because they keep their plans and carry their
-- own settings with no session state, which a pooler would lose. Index plans are
-- forced because a plan made while a table is nearly empty would outlive that.

-- lock_heads locks head rows in order. It passes over a doubtful one that is held.
CREATE FUNCTION lock_heads(wanted text[], doubtful text[]) RETURNS SETOF workspaces LANGUAGE plpgsql
SET lock_timeout = '250ms' SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    SET LOCAL idle_in_transaction_session_timeout = '5s'; -- frees the rows of a frozen server
    RETURN QUERY SELECT * FROM workspaces WHERE workspace = ANY (wanted) ORDER BY workspace FOR UPDATE;
    IF doubtful <> '{}' THEN
        RETURN QUERY SELECT * FROM workspaces WHERE workspace = ANY (doubtful) FOR UPDATE SKIP LOCKED;
    END IF;
END $$;

-- fetch_records returns a row for each key, in order; data is null where there is no record.
CREATE FUNCTION fetch_records(spaces text[], kinds text[], ids bytea[]) RETURNS TABLE (state text, data bytea) LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT coalesce(r.state, '') COLLATE "default", r.data
    FROM unnest(spaces, kinds, ids) WITH ORDINALITY AS k (workspace, kind, id, n)
    LEFT JOIN LATERAL (
        SELECT * FROM records WHERE (workspace, kind, id) = (k.workspace, k.kind, k.id) LIMIT 1
    ) r ON true
    ORDER BY k.n;
END $$;

-- check_heads fails with SQLSTATE CH001 unless each head is still at the batch that the caller saw.
CREATE FUNCTION check_heads(spaces text[], seen bigint[]) RETURNS void LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM FROM unnest(spaces, seen) AS h (workspace, batch)
    WHERE h.batch IS DISTINCT FROM (SELECT w.batch FROM workspaces w WHERE w.workspace = h.workspace);
    IF FOUND THEN
        RAISE 'another server appended first' USING ERRCODE = 'CH001';
    END IF;
END $$;

-- append_batch writes heads, entries and records, all or nothing. It fails with
-- SQLSTATE CH001 unless each head is still at the batch that the caller saw (0
-- for a new workspace), so sending it twice never writes twice. Null settings stay as they are.
CREATE FUNCTION append_batch(
    this_batch bigint,
    h_workspace text[], h_seen bigint[], h_size bigint[], h_arrived timestamptz[], h_link bytea[], h_edge bytea[], h_settings bytea[],
    r_workspace text[], r_kind text[], r_id bytea[], r_state text[], r_created bigint[], r_queued bigint[], r_due timestamptz[], r_data bytea[],
    e_workspace text[], e_seq bigint[], e_arrived timestamptz[], e_prev_hash text[], e_hashes bytea[], e_refused boolean[],
    e_method text[], e_sender text[], e_task_id text[], e_result bytea[], e_envelope bytea[]
) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '250ms' SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_material = off AS $$
DECLARE
    updated  bigint;
    inserted bigint := 0;
BEGIN
    UPDATE workspaces w
    SET batch = CASE WHEN h.size = w.size THEN w.batch ELSE this_batch END,
        size = h.size, arrived = h.arrived, link = h.link, edge = h.edge, settings = coalesce(h.settings, w.settings)
    FROM unnest(h_workspace, h_seen, h_size, h_arrived, h_link, h_edge, h_settings) AS h (workspace, seen, size, arrived, link, edge, settings)
    WHERE w.workspace = h.workspace AND w.batch = h.seen;
    GET DIAGNOSTICS updated = ROW_COUNT;

    IF 0 = ANY (h_seen) THEN
        INSERT INTO workspaces
        SELECT h.workspace, this_batch, h.size, h.arrived, h.link, h.edge, h.settings
        FROM unnest(h_workspace, h_seen, h_size, h_arrived, h_link, h_edge, h_settings) AS h (workspace, seen, size, arrived, link, edge, settings)
        WHERE h.seen = 0
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS inserted = ROW_COUNT;
    END IF;
    IF updated + inserted <> cardinality(h_workspace) THEN
        RAISE 'another server appended first' USING ERRCODE = 'CH001';
    END IF;

    INSERT INTO entries (batch, workspace, seq, arrived, envelope, prev_hash, result, hashes, refused, method, sender, task_id)
    SELECT this_batch, unnest(e_workspace), unnest(e_seq), unnest(e_arrived), unnest(e_envelope), unnest(e_prev_hash), unnest(e_result),
        unnest(e_hashes), unnest(e_refused), unnest(e_method), unnest(e_sender), unnest(e_task_id);

    INSERT INTO records (workspace, kind, id, state, created, queued, due, data)
    SELECT unnest(r_workspace), unnest(r_kind), unnest(r_id), unnest(r_state), unnest(r_created), unnest(r_queued), unnest(r_due), unnest(r_data)
    ON CONFLICT (workspace, kind, id) DO UPDATE
    SET state = excluded.state, created = excluded.created, queued = excluded.queued, due = excluded.due, data = excluded.data;
END $$;
