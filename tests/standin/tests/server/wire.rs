use tiberius::{EncryptionLevel, IntoRow};

use crate::Server;

#[tokio::test]
async fn logins_work_at_every_level_of_encryption() {
    let server = Server::start("2025");
    for encryption in [EncryptionLevel::Required, EncryptionLevel::Off, EncryptionLevel::NotSupported] {
        assert_eq!(server.login("sa", "master", encryption).await.unwrap().run("SELECT DB_NAME()").await, "master");
    }
    for (user, database, number) in [("nobody", "master", 18456), ("sa", "missing", 4060)] {
        let refusal = server.login(user, database, EncryptionLevel::Required).await.err();
        assert_eq!(refusal.and_then(|error| error.code()), Some(number));
    }
}

#[tokio::test]
async fn parameters_and_long_values_cross_packets() {
    let (_server, mut client) = Server::with_shop().await;
    let long = "é".repeat(100_000);
    let row = client
        .0
        .query("SELECT @P1 + N'!', @P2 + 1, @P3", &[&long, &41_i64, &None::<i32>])
        .await
        .unwrap()
        .into_row()
        .await
        .unwrap()
        .unwrap();
    assert_eq!((row.get(0), row.get(1), row.get::<i32, _>(2)), (Some(&*format!("{long}!")), Some(42_i64), None));
}

#[tokio::test]
async fn bulk_load_fills_a_temporary_table() {
    let (_server, mut client) = Server::with_shop().await;
    client.run("CREATE TABLE #stage (id int NOT NULL PRIMARY KEY, name nvarchar(20), body varbinary(max))").await;
    let mut load = client.0.bulk_insert("#stage").await.unwrap();
    for id in 0..5000 {
        load.send((id, (id % 2 == 0).then_some("even"), vec![7_u8; 3]).into_row()).await.unwrap();
    }
    assert_eq!(load.finalize().await.unwrap().total(), 5000);
    assert_eq!(client.run("SELECT COUNT(*), COUNT(name), MAX(body) FROM #stage").await, "5000,2500,070707");
}
