"""Prints a query's rows as one of two clients by other authors reads them: values as text, with | between them.

usage: read_rows.py python-tds|mssql-python HOST PORT USER DATABASE QUERY, with the password in TEST_PASSWORD
"""

import datetime
import os
import sys
from typing import Any

import mssql_python
import pytds


def connect(client: str, host: str, port: str, user: str, database: str) -> Any:
    password = os.environ["TEST_PASSWORD"]
    if client == "python-tds":
        return pytds.connect(host, database, user, password, port=int(port), autocommit=True)
    settings = f"Server={host},{port};Database={database};UID={user};PWD={password};TrustServerCertificate=yes"
    return mssql_python.connect(settings, autocommit=True)


def text(value: object) -> str:
    """As DuckDB shows it."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return "".join(f"\\x{byte:02X}" for byte in value)
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return text(value.astimezone(datetime.UTC).replace(tzinfo=None)) + "+00"
    if isinstance(value, datetime.datetime | datetime.time) and value.microsecond:
        return str(value).rstrip("0")
    return str(value)


def main() -> None:
    client, host, port, user, database, query = sys.argv[1:]
    cursor = connect(client, host, port, user, database).cursor()
    cursor.execute(query)
    for row in cursor.fetchall():
        sys.stdout.buffer.write(("|".join(text(value) for value in row) + "\n").encode())


if __name__ == "__main__":
    main()
