-- Format 1. docs/schedule.md says what each table is for.

CREATE TABLE IF NOT EXISTS {ks}.schedule_catalog (
    catalog int, format int STATIC, schedule text, shards int, bucket_seconds int, origin timestamp,
    PRIMARY KEY (catalog, schedule)
);

-- A task is one cell, so that two writes with one timestamp cannot blend.
CREATE TYPE IF NOT EXISTS {ks}.schedule_task (
    due timestamp, at timestamp, version uuid, destination text, payload blob, cron text, zone text
);

CREATE TABLE IF NOT EXISTS {ks}.schedule_tasks (
    schedule text, id text, task frozen<schedule_task>, copies set<frozen<tuple<timestamp, uuid>>>,
    PRIMARY KEY ((schedule, id))
);

CREATE TYPE IF NOT EXISTS {ks}.schedule_attempt (
    version uuid, due timestamp, step int, failures int
);

CREATE TYPE IF NOT EXISTS {ks}.schedule_copy (
    due timestamp, written bigint, destination text, payload blob
);

CREATE TABLE IF NOT EXISTS {ks}.schedule_index (
    schedule text, shard int, bucket timestamp, at timestamp, tag uuid,
    id text, retry frozen<schedule_attempt>, copy frozen<schedule_copy>,
    PRIMARY KEY ((schedule, shard, bucket), at, tag)
);

CREATE TABLE IF NOT EXISTS {ks}.schedule_receipts (
    schedule text, shard int, bucket timestamp, at timestamp, tag uuid, receipt uuid,
    settled timestamp STATIC,
    tasks frozen<list<frozen<tuple<uuid, text, bigint>>>>,
    detours frozen<list<frozen<tuple<uuid, timestamp>>>>,
    PRIMARY KEY ((schedule, shard, bucket), at, tag, receipt)
);

CREATE TABLE IF NOT EXISTS {ks}.schedule_detours (
    version uuid, due timestamp, step int, phase text, failures int, error text,
    PRIMARY KEY ((version, due))
);

CREATE TABLE IF NOT EXISTS {ks}.schedule_parked (
    schedule text, shard int, bucket timestamp, version uuid, due timestamp, step int, id text,
    PRIMARY KEY ((schedule, shard, bucket), version, due, step)
);

CREATE TABLE IF NOT EXISTS {ks}.schedule_shards (
    schedule text, shard int, owner uuid,
    closed timestamp, done frozen<tuple<timestamp, uuid>>, swept timestamp, reviewed timestamp,
    PRIMARY KEY ((schedule, shard))
);

-- Every row expires within a lease, so no tombstone has to be kept.
CREATE TABLE IF NOT EXISTS {ks}.schedule_runners (
    schedule text, runner uuid,
    PRIMARY KEY (schedule, runner)
) WITH gc_grace_seconds = 0;
