"""The SQLite store's tables. Those of earlier releases, `records` and `probe`, never change."""

from service.state.sqlite_pages import PAGE_BYTES

SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS records (
    space TEXT NOT NULL, key TEXT NOT NULL, live INTEGER NOT NULL, expires_at REAL NOT NULL,
    record BLOB NOT NULL, UNIQUE (space, key)
);
CREATE INDEX IF NOT EXISTS live_keys ON records (space, key) WHERE live;
CREATE TABLE IF NOT EXISTS deletes (
    space TEXT, key TEXT, deleted_at REAL NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_deleted_at ON deletes (space, deleted_at);
CREATE TABLE IF NOT EXISTS deadlines (
    space TEXT, key TEXT, due_at REAL NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_due_at ON deadlines (space, due_at);
CREATE TABLE IF NOT EXISTS marks (
    space TEXT, key TEXT, mark TEXT NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_mark ON marks (space, mark, key);
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, type TEXT NOT NULL, subject TEXT NOT NULL, time REAL NOT NULL,
    data BLOB NOT NULL, UNIQUE (time, subject, type)
);
CREATE INDEX IF NOT EXISTS by_subject ON events (subject);
CREATE INDEX IF NOT EXISTS by_type ON events (type);
CREATE TABLE IF NOT EXISTS counts (space TEXT, name TEXT, n INTEGER, PRIMARY KEY (space, name));
CREATE TABLE IF NOT EXISTS probe (id INTEGER PRIMARY KEY, noise BLOB);
"""
# `counts` spares a scan: each table's rows for which a condition holds, by space and name.
_COUNTED = {
    "records": ("{0}.space, 'streams'", "{0}.live"),
    "deletes": ("{0}.space, 'deletes'", "true"),
    "marks": ("{0}.space, {0}.mark", "true"),
    "events": ("'', 'events'", "true"),
}


def counting() -> str:
    """Count afresh, as an older release may have written since, and then keep count."""
    script = "BEGIN IMMEDIATE; DELETE FROM counts;"
    for table, (group, condition) in _COUNTED.items():
        script += f"""INSERT INTO counts SELECT {group}, count(*) FROM {table}
            WHERE {condition} GROUP BY 1, 2;""".format(table)
        for change, row, step in (("INSERT", "new", 1), ("DELETE", "old", -1)):
            script += f"""
                CREATE TEMP TRIGGER {table}_{change} AFTER {change} ON {table} WHEN {condition}
                BEGIN INSERT INTO counts VALUES ({group}, {step})
                ON CONFLICT (space, name) DO UPDATE SET n = n + {step}; END;""".format(row)
    return script + "COMMIT;"
