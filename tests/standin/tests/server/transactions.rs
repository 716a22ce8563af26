use crate::Server;

const ACCOUNTS: &str = "CREATE TABLE account (id int PRIMARY KEY, balance int); INSERT account SELECT value, 100 FROM \
                        GENERATE_SERIES(1, 2000)";

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transfers_never_change_the_total() {
    let (server, mut reader) = Server::with_shop().await;
    reader.run(ACCOUNTS).await;
    let mut writers = Vec::new();
    for seed in 0..4 {
        let (mut client, mut random) = (server.connect().await, fastrand::Rng::with_seed(seed));
        writers.push(tokio::spawn(async move {
            for round in 0..1000 {
                let [from, to] = [(); 2].map(|()| random.u32(1..=if round % 2 == 0 { 5 } else { 2000 }));
                let transfer = format!(
                    "BEGIN TRAN; UPDATE account SET balance -= 1 WHERE id = {from}; UPDATE account SET balance += 1 \
                     WHERE id = {to}; COMMIT"
                );
                assert!(matches!(client.attempt(&transfer).await, Ok(_) | Err(1205)));
            }
        }));
    }
    while !writers.iter().all(|writer| writer.is_finished()) {
        assert_eq!(reader.run("SELECT SUM(balance) FROM account").await, "200000");
    }
    for writer in writers {
        writer.await.unwrap();
    }
}

#[tokio::test]
async fn writers_block_until_the_holder_is_gone() {
    let (server, mut client) = Server::with_shop().await;
    client.run(ACCOUNTS).await;
    let mut holder = server.connect().await;
    holder.run("BEGIN TRAN; UPDATE account SET balance = 0 WHERE id = 1").await;
    client
        .expect(&[
            ("SET LOCK_TIMEOUT 50; DELETE account WHERE id = 2", Ok("")),
            ("DELETE account WHERE id = 1", Err(1222)),
        ])
        .await;
    drop(holder);
    assert_eq!(client.run("SET LOCK_TIMEOUT -1; DELETE account OUTPUT deleted.balance WHERE id = 1").await, "100");
}

#[tokio::test]
async fn a_snapshot_stays_put_and_conflicts() {
    let (server, mut client) = Server::with_shop().await;
    client.run(ACCOUNTS).await;
    let (mut other, read) = (server.connect().await, "SELECT balance FROM account WHERE id = 1");
    client.expect(&[("SET TRANSACTION ISOLATION LEVEL SNAPSHOT", Ok("")), (read, Err(3952))]).await;
    other.run("ALTER DATABASE shop SET ALLOW_SNAPSHOT_ISOLATION ON").await;
    client.expect(&[("BEGIN TRAN", Ok("")), (read, Ok("100"))]).await;
    other.run("UPDATE account SET balance = 5").await;
    client.expect(&[(read, Ok("100")), ("DELETE account", Err(3960)), (read, Ok("5"))]).await;
}

#[tokio::test]
async fn definitions_roll_back() {
    let (_server, mut client) = Server::with_shop().await;
    client.run(ACCOUNTS).await;
    client
        .expect(&[
            (
                "BEGIN TRAN; TRUNCATE TABLE account; EXEC sp_rename 'account', 'old'; CREATE TABLE account (a int); \
                 ROLLBACK",
                Ok(""),
            ),
            ("SELECT COUNT(balance), OBJECT_ID('old') FROM account", Ok("2000,NULL")),
            ("SET XACT_ABORT ON; BEGIN TRAN; DELETE account WHERE id = 1; INSERT account VALUES (2, 0)", Err(2627)),
            ("SELECT @@TRANCOUNT, COUNT(*) FROM account", Ok("0,2000")),
        ])
        .await;
}
