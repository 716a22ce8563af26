"""The script that a data engineer would write for a first load: mssql-python's Arrow reader, handed to DuckDB.

usage: arrow_to_duckdb.py CONNECTION, with the password in TEST_PASSWORD
"""

import os
import sys

import duckdb
import mssql_python


def main() -> None:
    cursor = mssql_python.connect(f"{sys.argv[1]};PWD={os.environ['TEST_PASSWORD']}").cursor()
    cursor.execute("SELECT * FROM dbo.T")
    with duckdb.connect("warehouse.duckdb") as warehouse:
        warehouse.register("source", cursor.arrow_reader())
        warehouse.execute("CREATE SCHEMA dbo; CREATE TABLE dbo.T AS SELECT * FROM source")


if __name__ == "__main__":
    main()
