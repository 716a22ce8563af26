//! PostgreSQL as people run it: behind poolers, under publications, and by the URLs that clouds print.

use support::{Kind, Postgres, Warehouse, World};

use crate::{FIRST_ROWS, ORDERS};

fn postgres(world: &World) -> &Postgres {
    let Warehouse::Postgres(postgres) = &world.warehouse else { unreachable!() };
    postgres
}

#[test]
fn pgbouncer_works_in_session_mode_and_is_refused_by_name_in_any_other() {
    for mode in ["transaction", "statement", "session"] {
        let world = World::with_two_tables(Kind::Postgres);
        let pooler = postgres(&world).pooler(mode);
        world.edit(&format!(":{}/", postgres(&world).port), &format!(":{}/", pooler.port));
        if mode != "session" {
            world.run(&["check"]).exits(1).says("pooler in transaction mode");
            world.sync_exits(1).says("pooler in transaction mode");
            assert!(world.rows("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())").is_empty());
            continue;
        }
        world.sync();
        world.sql("DELETE dbo.Orders WHERE id > 1");
        world.sync();
        assert_eq!(world.rows(ORDERS), ["1|a"]);
    }
}

#[test]
fn tables_load_and_change_under_a_publication_of_all_tables() {
    let world = World::with_two_tables(Kind::Postgres);
    world.warehouse.execute("CREATE PUBLICATION everything FOR ALL TABLES");
    world.sql("CREATE TABLE dbo.Heap (v int); INSERT dbo.Heap VALUES (1), (1)");
    world.configure("[[table]]\nname = 'Other'\nmode = 'history'\n[[table]]\nname = 'Heap'\nvia = 'full'\n[[table]]\nname = 'Orders'");
    world.run(&["check"]).exits(0).says("the publication everything");
    world.sync();
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
    assert_eq!(world.rows("SELECT relreplident FROM pg_class WHERE relname = 'orders'"), ["d"]);
    world.sql("UPDATE dbo.Heap SET v = 2; DELETE dbo.Other WHERE id = 1; DELETE dbo.Orders WHERE id = 1");
    world.sync();
    world.configure("key = ['v']");
    world.sync();
    assert_eq!([world.rows("SELECT v FROM dbo.Heap"), world.rows(ORDERS)], [["2", "2"], ["2|b", "3|c"]]);
}

#[test]
fn the_settings_in_the_urls_that_clouds_print_connect() {
    let mut world = World::with_two_tables(Kind::Postgres);
    world.move_to(Postgres::own(""));
    let mut settings = vec![
        "sslmode=require&channel_binding=require",
        "sslmode=require&gssencmode=disable&target_session_attrs=read-write",
        "sslmode=require&pgbouncer=true&connect_timeout=10&sslnegotiation=postgres",
    ];
    if world.rows("SELECT current_setting('server_version_num')::int >= 170000") == ["t"] {
        settings.push("sslmode=require&sslnegotiation=direct");
    }
    let mut last = "sslmode=disable";
    for next in settings {
        world.edit(std::mem::replace(&mut last, next), next);
        world.sync();
    }
    assert_eq!(world.rows(ORDERS), FIRST_ROWS);
}
