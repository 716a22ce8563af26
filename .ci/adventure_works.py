"""Microsoft's AdventureWorks tables, half by first load and half by CDC, must arrive in each target as in the files.

Each binary that is named sets a new server up with `init`, syncs it twice and reconciles it.

usage: adventure_works.py DATA_FOLDER STANDIN WAKELINE...
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import duckdb
import pytds

PASSWORD = "Adventure-W0rks"
PARSERS: dict[str, Callable[[str], object]] = {
    "bit": lambda text: text == "1",
    "datetime": datetime.fromisoformat,
    "decimal": Decimal,
    "int": int,
    "money": Decimal,
    "nvarchar": str,
    "smallint": int,
    "tinyint": int,
    "uniqueidentifier": UUID,
}

Row = tuple[object, ...]


@dataclass
class Table:
    name: str
    key: list[str]
    columns: dict[str, str]
    lines: list[list[str]]

    def expected(self) -> set[Row]:
        def value(text: str, declared: str) -> object:
            name, _, size = declared.rstrip(")").partition("(")
            return None if not text else text.ljust(int(size)) if name == "nchar" else PARSERS[name](text)

        return {tuple(map(value, line, self.columns.values())) for line in self.lines}


def read_tables(folder: Path) -> list[Table]:
    tables = []
    for entry in json.loads((folder / "tables.json").read_text()):
        text = (folder / entry["file"]).read_bytes().decode()
        lines = [line.split("\t") for line in text.removesuffix("\n").split("\n")]
        assert len(lines) == entry["rows"] and all(len(line) == len(entry["columns"]) for line in lines)
        tables.append(Table(entry["table"], entry["key"], entry["columns"], lines))
    return tables


def create(source: Any, table: Table) -> None:
    schema = table.name.split(".")[0]
    columns = ", ".join(f"[{column}] {declared}" for column, declared in table.columns.items())
    source.execute(f"IF SCHEMA_ID('{schema}') IS NULL EXEC ('CREATE SCHEMA {schema}')")
    source.execute(f"CREATE TABLE {table.name} ({columns}, PRIMARY KEY ({', '.join(table.key)}))")


def insert(source: Any, table: Table, lines: list[list[str]]) -> None:
    def literal(text: str) -> str:
        return "N'" + text.replace("'", "''") + "'" if text else "NULL"

    for start in range(0, len(lines), 500):
        rows = ", ".join(f"({', '.join(map(literal, line))})" for line in lines[start : start + 500])
        source.execute(f"INSERT {table.name} VALUES {rows}")


def wait_for_capture(source: Any) -> None:
    source.execute("SELECT GETDATE()")
    (now,) = source.fetchone()
    for _ in range(600):
        source.execute("SELECT MAX(tran_end_time) FROM cdc.lsn_time_mapping")
        if (source.fetchone()[0] or now) > now:
            return
        time.sleep(0.1)
    sys.exit("capture did not catch up")


def compare(target: str, cursor: Any, tables: list[Table]) -> None:
    for table in tables:
        cursor.execute(f"SELECT * FROM {table.name}")
        rows = [tuple(row) for row in cursor.fetchall()]
        if len(rows) != len(table.lines) or set(rows) != table.expected():
            sys.exit(f"{target}: {table.name} differs from its file: {list(set(rows) ^ table.expected())[:2]}")
    print(f"{target}: {sum(len(table.lines) for table in tables)} rows equal to the files")


def run(port: int, wakeline: Path, work: Path, tables: list[Table]) -> None:
    def connect(database: str) -> Any:
        return pytds.connect("127.0.0.1", database, "sa", PASSWORD, port=port, autocommit=True).cursor()

    def connection(database: str) -> str:
        return f"Server=127.0.0.1,{port};Database={database};User Id=sa;TrustServerCertificate=True"

    def command(*arguments: str) -> Any:
        environment = os.environ | {"WAKELINE_PASSWORD": PASSWORD}
        return json.loads(subprocess.check_output([wakeline, *arguments, "--json"], cwd=work, env=environment))

    for database in ("AdventureWorks", "Warehouse"):
        connect("master").execute(f"CREATE DATABASE {database}")
    source = connect("AdventureWorks")
    for table in tables:
        create(source, table)
    command("init", "--connection", connection("AdventureWorks"), "--apply", "--config", "duckdb.toml")
    target = f"[target]\nkind = 'sqlserver'\nconnection = '{connection('Warehouse')};Password={PASSWORD}'\n"
    (work / "sqlserver.toml").write_text((work / "duckdb.toml").read_text() + target)
    configs = ("duckdb.toml", "sqlserver.toml")
    for half, way in enumerate(("loaded", "upserted")):
        for table in tables:
            insert(source, table, table.lines[half::2])
        wait_for_capture(source)
        for config in configs:
            result = command("sync", "--config", config)
            assert sum(entry[way] for entry in result["tables"]) == sum(len(it.lines[half::2]) for it in tables)
    for config in configs:
        results = [entry["result"] for entry in command("reconcile", "--config", config)["tables"]]
        assert results == ["equal"] * len(tables), results
    compare("duckdb", duckdb.connect(work / "warehouse.duckdb", read_only=True), tables)
    compare("sqlserver", connect("Warehouse"), tables)


def main() -> None:
    data, standin, *binaries = map(Path, sys.argv[1:])
    command = [str(standin), "--port", "0", "--password", PASSWORD, "--exit-with-stdin"]
    if log := os.environ.get("WAKELINE_TEST_SQL_LOG"):
        command += ["--log-sql", log]
    for wakeline in binaries:
        print(wakeline)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            port = int(server.stdout.readline().rsplit(":")[-1])
            with tempfile.TemporaryDirectory() as work:
                run(port, wakeline, Path(work), read_tables(data))


if __name__ == "__main__":
    main()
