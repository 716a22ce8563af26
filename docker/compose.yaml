# Real servers for the tests:
#   docker compose -f docker/compose.yaml up --wait
#   export WAKELINE_TEST_POSTGRES=postgres://postgres:Wakeline-test-1@127.0.0.1:5432/postgres
#   export WAKELINE_TEST_KAFKA=localhost:9092
#   export WAKELINE_TEST_CLICKHOUSE=http://default:Wakeline-test-1@127.0.0.1:8123
#   WAKELINE_TEST_MSSQL='Server=127.0.0.1,1433;User Id=sa;Password=Wakeline-test-1' scripts/test
services:
  mssql:
    image: mcr.microsoft.com/mssql/server:${MSSQL_TAG:-2025-latest}
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_PID: Developer
      MSSQL_SA_PASSWORD: Wakeline-test-1
      # Capture is an Agent job, and Agent is off by default.
      MSSQL_AGENT_ENABLED: "true"
    ports:
      - 127.0.0.1:1433:1433
    healthcheck:
      test:
        - CMD-SHELL
        - >-
          /opt/mssql-tools18/bin/sqlcmd -C -b -U sa -P "$$MSSQL_SA_PASSWORD" -Q
          "IF NOT EXISTS (SELECT 1 FROM sys.dm_exec_sessions WHERE program_name LIKE 'SQLAgent%') RAISERROR('no Agent', 16, 1)"
      interval: 5s
      retries: 60
  postgres:
    image: postgres:${POSTGRES_TAG:-17}
    environment:
      POSTGRES_PASSWORD: Wakeline-test-1
    ports:
      - 127.0.0.1:5432:5432
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60
  kafka:
    image: apache/kafka:${KAFKA_TAG:-4.0.0}
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 5s
      retries: 60
  clickhouse:
    image: clickhouse/clickhouse-server:${CLICKHOUSE_TAG:-latest}
    environment:
      CLICKHOUSE_PASSWORD: Wakeline-test-1
    ports:
      - 127.0.0.1:8123:8123
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 2s
      retries: 60
