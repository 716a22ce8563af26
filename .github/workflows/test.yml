name: test
on: [push, pull_request]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  stand-in:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default --no-self-update
      - run: cargo fmt --all --check
      - run: scripts/test
      - run: cargo clippy --workspace --all-targets --locked -- -D warnings

  sql-server:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      WAKELINE_TEST_MSSQL: Server=127.0.0.1,1433;User Id=sa;Password=Wakeline-test-1
      RUST_TEST_THREADS: "4"
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: docker compose -f docker/compose.yaml up --wait mssql
      - run: scripts/test --test scenarios

  kafka-and-clickhouse:
    runs-on: ubuntu-24.04
    env:
      WAKELINE_TEST_KAFKA: localhost:9092
      WAKELINE_TEST_CLICKHOUSE: http://default:Wakeline-test-1@127.0.0.1:8123
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: docker compose -f docker/compose.yaml up --wait kafka clickhouse
      - run: scripts/test --test scenarios -- kafka
      - run: scripts/test --test scenarios -- clickhouse --test-threads 1

  windows:
    runs-on: windows-2025
    env:
      # Git's own Perl lacks modules that OpenSSL's build needs.
      OPENSSL_SRC_PERL: C:/Strawberry/perl/bin/perl.exe
      WAKELINE_TEST_POSTGRES: postgres://postgres:root@127.0.0.1:5432/postgres
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - name: Put DuckDB's library on the path
        run: scripts/duckdb-lib >> "$GITHUB_PATH"
      - name: Start the image's PostgreSQL
        shell: pwsh
        run: Get-Service postgresql* | Set-Service -StartupType Manual -PassThru | Start-Service
      # chdb, kcat and PgBouncer are not to be had there.
      - run: scripts/test --locked -- --skip clickhouse --skip kcat --skip pgbouncer
