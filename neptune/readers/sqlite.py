"""SQLite tables as Arrow, read-only. Arrow's driver is twice as fast as Python's, and lets threads share the work."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from neptune.cores import available_cores
from neptune.readers.tables import first_bytes, reading

_PIECE_ROWS = 100_000
_MAX_THREADS = 4


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SqliteTables:
    """The tables of one database; see `graphnet.Tables`."""

    def __init__(self, path: Path) -> None:
        self.source = str(path)
        with reading(path):
            # SQLite notices missing pages, but reads zeros for the missing end of the last one.
            page_size = int.from_bytes(first_bytes(path, 18)[16:], "big")
            if path.stat().st_size % (page_size if page_size > 1 else 1 << 16):
                raise OSError("its last page is incomplete")
        # Read-only alone still leaves files beside a database in WAL mode. Immutable would ignore a pending log.
        has_log = any(Path(f"{path.resolve()}-{suffix}").exists() for suffix in ("wal", "journal"))
        self._uri = f"{path.resolve().as_uri()}?mode=ro" + ("" if has_log else "&immutable=1")
        listing = self._query(
            "SELECT t.name AS tab, t.wr AS no_rowid, c.name AS col "
            "FROM pragma_table_list AS t, pragma_table_info(t.name) AS c "
            "WHERE t.type = 'table' AND substr(t.name, 1, 7) != 'sqlite_' ORDER BY t.name, c.cid"
        ).to_pylist()
        columns: dict[str, list[str]] = {}
        for row in listing:
            columns.setdefault(row["tab"], []).append(row["col"])
        self.columns: Mapping[str, Sequence[str]] = columns
        self._without_rowid = {row["tab"] for row in listing if row["no_rowid"]}

    def scan(self, table: str, names: Sequence[str]) -> Iterator[pa.Table]:
        select = f"SELECT {', '.join(map(_quoted, names))} FROM {_quoted(table)}"
        if table in self._without_rowid:
            # All columns, since a narrower query may walk an index, in another order.
            yield from (piece.select(names) for piece in self._stream(f"SELECT * FROM {_quoted(table)}", _PIECE_ROWS))
            return
        threads = min(available_cores(), _MAX_THREADS)
        pending: deque[Future[pa.Table]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for rows, most in self._pieces(table):
                pending.append(pool.submit(self._query, f"{select} NOT INDEXED WHERE {rows}", most))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def rows(self, table: str, id_column: str, ids: np.ndarray) -> pa.Table:
        between = f" WHERE {_quoted(id_column)} BETWEEN {int(ids[0])} AND {int(ids[-1])}" if ids.dtype == int else ""
        return self._query(f"SELECT * FROM {_quoted(table)}{between}")

    def _pieces(self, table: str) -> Iterator[tuple[str, int | None]]:
        """Conditions that cut a table into consecutive pieces, each with its length if that is known."""
        start = "1"
        while True:
            sql = f"SELECT _rowid_ FROM {_quoted(table)} WHERE {start} ORDER BY 1 LIMIT 1 OFFSET {_PIECE_ROWS}"
            if not len(following := self._query(sql, 1)):
                yield start, None
                return
            stop = int(following[0][0].as_py())
            yield f"{start} AND _rowid_ < {stop}", _PIECE_ROWS
            start = f"_rowid_ >= {stop}"

    def _query(self, sql: str, rows: int | None = None) -> pa.Table:
        """A result of at most `rows` rows, which are counted if that is not given."""
        # SQLite types each value, not each column, and the driver finds types that suit all of one batch. So there
        # must be only one, but no larger than needed, as the driver reserves memory for all its rows.
        rows = self._query(f"SELECT count(*) FROM ({sql})", 1)[0][0].as_py() if rows is None else rows
        return pa.concat_tables(self._stream(sql, batch_rows=rows + 1))

    def _stream(self, sql: str, batch_rows: int) -> Iterator[pa.Table]:
        with (
            reading(self.source, adbc.Error),
            adbc_driver_sqlite.connect(self._uri) as database,
            adbc.AdbcConnection(database) as connection,
            adbc.AdbcStatement(connection) as statement,
        ):
            statement.set_options(**{adbc_driver_sqlite.StatementOptions.BATCH_ROWS.value: str(batch_rows)})
            statement.set_sql_query(sql)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                is_empty = True
                for batch in reader:
                    is_empty = False
                    yield pa.table(batch)
                if is_empty:
                    yield reader.schema.empty_table()
