-- What the servers keep beside the log. None of it can be derived from the entries.

CREATE TABLE tokens (
    workspace   text COLLATE "C" NOT NULL REFERENCES workspaces,
    id          text COLLATE "C" NOT NULL,
    hash        bytea            NOT NULL, -- SHA-256 of the token
    participant text             NOT NULL, -- empty for an auditor
    created     timestamptz      NOT NULL,
    expires     timestamptz,
    revoked     timestamptz,
    PRIMARY KEY (workspace, id)
);

-- The public half of every key that has signed checkpoints, so that old receipts can be checked.
CREATE TABLE log_keys (
    key        text PRIMARY KEY,
    first_used timestamptz NOT NULL DEFAULT now()
);

-- The last checkpoint that each witness cosigned, with all the cosignatures that it gathered.
CREATE TABLE cosigned (
    workspace  text COLLATE "C" NOT NULL,
    log_key    text             NOT NULL,
    witness    text             NOT NULL,
    size       bigint           NOT NULL,
    checkpoint text             NOT NULL,
    PRIMARY KEY (workspace, log_key, witness)
);

-- A webhook's address may hold a secret, so its id is a hash.
CREATE TABLE webhooks (id text PRIMARY KEY);

CREATE TABLE webhook_cursors (
    workspace text COLLATE "C" NOT NULL,
    webhook   text             NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    next_seq  bigint           NOT NULL DEFAULT 0,
    failures  integer          NOT NULL DEFAULT 0,
    not_until timestamptz      NOT NULL DEFAULT '-infinity', -- a server's lease, or the end of a backoff
    PRIMARY KEY (workspace, webhook)
);
