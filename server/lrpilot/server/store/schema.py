"""The tables. Users' stores hold them, so a change needs a new version and a migration."""

FORMAT_VERSION = 1

# `heads` is narrow because every step rewrites a row of it.
# `history` is ordered by cohort, a few runs with neighbouring keys, so that runs which step
# together write to the same pages.
# `doomed` lists deleted runs whose snapshot and history, up to `step`, are still to be purged.
TABLES = [
    "CREATE TABLE lrpilot (format_version BIGINT NOT NULL, probe {blob})",
    f"INSERT INTO lrpilot (format_version) VALUES ({FORMAT_VERSION})",
    """CREATE TABLE runs (
        key {serial}, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, controller TEXT NOT NULL,
        spec {blob} NOT NULL, asked_spec {blob} NOT NULL, parent_id TEXT NOT NULL,
        parent_step BIGINT NOT NULL, created DOUBLE PRECISION NOT NULL)""",
    "CREATE INDEX runs_by_name ON runs (name)",
    """CREATE TABLE heads (
        run {integer} PRIMARY KEY, revision BIGINT NOT NULL, step BIGINT NOT NULL,
        seen DOUBLE PRECISION NOT NULL, closed BOOLEAN NOT NULL, pin DOUBLE PRECISION)""",
    """CREATE TABLE snapshots (
        run {integer} PRIMARY KEY, step BIGINT NOT NULL, snapshot {blob} NOT NULL)""",
    """CREATE TABLE history (
        cohort BIGINT NOT NULL, step BIGINT NOT NULL, run BIGINT NOT NULL,
        observation {blob} NOT NULL, decision {blob} NOT NULL, time DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (cohort, step, run)) {clustered}""",
    "CREATE TABLE doomed (run {integer} PRIMARY KEY, cohort BIGINT NOT NULL, step BIGINT NOT NULL)",
    "CREATE TABLE policies (digest TEXT PRIMARY KEY, content {blob} NOT NULL)",
]
# Tables that a store of the same version may lack, and that an earlier release leaves alone.
ADDED_TABLES = {
    "pins": "CREATE TABLE pins (run {integer} PRIMARY KEY, time DOUBLE PRECISION NOT NULL)",
}
