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

#[tokio::test]
async fn every_type_is_readable_as_nullable_as_not_null_and_in_a_variant() {
    let (_server, mut client) = Server::with_shop().await;
    let numbers = "bit tinyint smallint int bigint real float smallmoney money decimal(5,2) numeric(38,0) binary(4) \
                   varbinary(4) char(2) nvarchar(2)";
    let times = "date time(3) smalldatetime datetime datetime2(0) datetimeoffset";
    let cases = numbers.split(' ').map(|ty| ("1", ty)).chain(times.split(' ').map(|ty| ("'2020-01-02 03:04'", ty)));
    for (literal, ty) in cases.chain([("NEWID()", "uniqueidentifier")]) {
        let sql = format!(
            "DECLARE @v {ty} = {literal}; DECLARE @t TABLE (v {ty} NOT NULL); INSERT @t VALUES (@v); SELECT @v, v, \
             CAST(v AS sql_variant), 7 FROM @t"
        );
        let row = client.0.simple_query(sql).await.expect(ty).into_row().await.expect(ty).unwrap();
        let values: Vec<_> = row.into_iter().collect();
        assert_eq!(values[1..], [values[0].clone(), values[0].clone(), tiberius::ColumnData::I32(Some(7))], "{ty}");
    }
}
