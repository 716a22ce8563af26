"""ClickHouse's own engine, from chdb, behind as much of its HTTP interface as a client needs.

Usage: clickhouse_http.py FOLDER PASSWORD [RIGHTS]. It prints its port, and ends when standard input closes.

chdb runs no distributed DDL and no replication. So a statement for the cluster `c1`, which has this one server, is
parsed as it came and then run without those two; its Distributed tables are real.
"""

import os
import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

CONFIG = """<clickhouse><tcp_port>9</tcp_port>
<remote_servers><c1><shard><replica><host>127.0.0.1</host><port>9</port></replica></shard></c1></remote_servers>
{}</clickhouse>"""
USERS = """<clickhouse><profiles><default/></profiles><users><default><password/><networks><ip>::/0</ip></networks>
<profile>default</profile><grants><query>GRANT {} ON *.*</query></grants></default></users></clickhouse>"""
OF_THE_REQUEST = {"query", "default_format", "wait_end_of_query"}


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def run(place: str, parameters: dict[str, str], body: bytes) -> bytes:
    session = Session(place)
    try:
        settings = [f"{name} = {literal(value)}" for name, value in parameters.items() if name not in OF_THE_REQUEST]
        if settings:
            session.query("SET " + ", ".join(settings))
        if "query" in parameters:
            insert, _, data_format = parameters["query"].rpartition(" FORMAT ")
            with tempfile.NamedTemporaryFile() as file:
                file.write(body)
                file.flush()
                session.query(f"{insert} FROM INFILE {literal(file.name)} FORMAT {data_format}")
            return b""
        sql = body.decode()
        if " ON CLUSTER `c1`" in sql:
            session.query(f"SELECT formatQuery({literal(sql)})")
            sql = re.sub(r"Replicated(\w+\()'[^']*', '[^']*', ", r"\1", sql.replace(" ON CLUSTER `c1`", ""))
        return bytes(session.query(sql, parameters.get("default_format", "TabSeparated")).bytes())
    finally:
        session.close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    place = ""
    password = ""

    def log_message(self, *_: object) -> None:
        pass

    def take(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise ValueError("the request was cut short")
        return data

    def body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.take(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.take(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def do_POST(self) -> None:
        try:
            body = self.body()
        except (ValueError, OSError):
            self.close_connection = True
            return
        try:
            if self.headers.get("X-ClickHouse-Key") != self.password:
                raise RuntimeError("Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)")
            status, answer = 200, run(self.place, dict(parse_qsl(urlsplit(self.path).query)), body)
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


class Server(ThreadingHTTPServer):
    def handle_error(self, *_: object) -> None:
        error = sys.exc_info()[1]
        if not isinstance(error, OSError):
            print(error, file=sys.stderr)


def main() -> None:
    folder, Handler.password = Path(sys.argv[1]), sys.argv[2]
    users = ""
    if rights := sys.argv[3:]:
        (folder / "users.xml").write_text(USERS.format(rights[0]))
        users = f"<users_config>{folder / 'users.xml'}</users_config>"
    (folder / "config.xml").write_text(CONFIG.format(users))
    Handler.place = f"{folder / 'data'}?config-file={folder / 'config.xml'}"
    # The engine stays up for as long as one session is open.
    engine = Session(Handler.place)
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
    del engine
    os._exit(0)


if __name__ == "__main__":
    main()
