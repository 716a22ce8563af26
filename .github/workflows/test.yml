name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  stand-in:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo fmt --all --check
      - run: cargo clippy --workspace --all-targets --locked -- -D warnings
      - run: sudo apt-get install -y kcat
      - run: scripts/test

  sql-server:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    env:
      WAKELINE_TEST_MSSQL: Server=127.0.0.1,1433;User Id=sa;Password=Wakeline-test-1
      RUST_TEST_THREADS: "4"
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get install -y kcat
      - run: docker compose -f docker/compose.yaml up --wait mssql
      - run: scripts/test --test scenarios

  kafka-and-clickhouse:
    runs-on: ubuntu-latest
    env:
      WAKELINE_TEST_KAFKA: localhost:9092
      WAKELINE_TEST_CLICKHOUSE: http://default:Wakeline-test-1@127.0.0.1:8123
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get install -y kcat
      - run: docker compose -f docker/compose.yaml up --wait kafka clickhouse
      - run: scripts/test --test scenarios -- kafka
      - run: scripts/test --test scenarios -- clickhouse --test-threads 1

  windows:
    runs-on: windows-latest
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - name: Fetch DuckDB's library
        run: |
          curl -fsSL -o duckdb.zip https://github.com/duckdb/duckdb/releases/download/v2.0.0/libduckdb-windows-amd64.zip
          unzip -q duckdb.zip -d "$RUNNER_TEMP/duckdb"
          echo "DUCKDB_LIB_DIR=$RUNNER_TEMP/duckdb" >> "$GITHUB_ENV"
          echo "$RUNNER_TEMP/duckdb" >> "$GITHUB_PATH"
      - name: Start the image's PostgreSQL
        run: |
          powershell -Command 'Get-Service postgresql* | Set-Service -StartupType Manual -PassThru | Start-Service'
          echo "WAKELINE_TEST_POSTGRES=postgres://postgres:root@127.0.0.1:5432/postgres" >> "$GITHUB_ENV"
      - run: python -m pip install -r tests/python/requirements.txt
      - run: cargo build --workspace --bins --examples --locked
      # chdb and kcat have no builds for Windows.
      - run: WAKELINE_TEST_PYTHON=python cargo test --workspace --locked -- --skip clickhouse --skip kcat
