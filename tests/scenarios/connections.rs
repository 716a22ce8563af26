//! Logins and TLS.

use std::fs;

use support::{Kind, Postgres, Server, World};

fn world_with_a_known_certificate() -> World {
    let world = World::on(Server::standin(&[]), Kind::DuckDb, "Latin1_General_CI_AS");
    world.table("dbo.T", "id int PRIMARY KEY");
    world
}

#[test]
fn the_certificate_is_checked_unless_the_string_says_otherwise() {
    let world = world_with_a_known_certificate();
    world.edit_source("TrustServerCertificate=True", "Pooling=False");
    world.run(&["sync"]).exits(1).says("certificate is not trusted").says("TrustServerCertificateCA");
    world.edit_source("Pooling=False", "Encrypt=False");
    world.sync();
    world.edit_source("Encrypt=False", &format!("TrustServerCertificateCA={}", world.server.certificate().display()));
    world.edit_source("127.0.0.1", "localhost");
    world.sync();
    world.edit_source("User Id", "HostNameInCertificate=another.example;User Id");
    world.run(&["sync"]).exits(1).says("certificate is not trusted");
}

#[test]
fn a_refused_login_is_not_retried_and_shows_no_password() {
    let world = World::new(Kind::DuckDb);
    fs::write(world.path("password"), "wrong-hunter2\r\n").unwrap();
    world.edit_source("password_env = 'TEST_PASSWORD'", "password_file = 'password'");
    let run = world.run(&["sync", "-vv"]).exits(1).says("Login failed").says("check the user name and password");
    run.never_says("hunter2").never_says("trying again");

    fs::write(world.path("password"), format!("\u{feff}{}\r\n", world.server.password)).unwrap();
    world.edit_source(&format!("Database={}", world.database), "Database=Absent");
    world.run(&["sync"]).exits(1).says("Absent");
}

#[test]
fn a_server_that_is_not_there_is_named() {
    let world = World::new(Kind::DuckDb);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    world.edit_source(&format!("{},{}", world.server.host, world.server.port), &format!("127.0.0.1,{closed}"));
    world.run(&["sync"]).exits(1).says(&format!("cannot reach {} on 127.0.0.1,{closed}", world.database));
}

#[test]
fn the_certificate_of_postgres_is_checked_unless_the_url_says_otherwise() {
    let mut world = World::with_two_tables(Kind::DuckDb);
    world.move_to(Postgres::own(""));
    world.edit("sslmode=disable", "connect_timeout=9");
    world.run(&["sync"]).exits(1).says("certificate is not trusted").says("sslrootcert").never_says("trying again");
    world.edit("connect_timeout=9", "sslmode=require");
    world.sync();
    world.edit("sslmode=require", &format!("sslrootcert={}", Postgres::certificate().display()));
    world.run(&["sync"]).exits(1).says("certificate is not trusted");
    world.edit("?", "?sslmode=verify-ca&");
    world.sync();
    world.edit("sslmode=verify-ca", "channel_binding=require");
    world.edit("127.0.0.1", "localhost");
    world.sync();
}

#[test]
fn postgres_needs_the_right_password_and_utf8() {
    let mut world = World::with_two_tables(Kind::DuckDb);
    world.move_to(Postgres::own("ENCODING 'LATIN1'"));
    world.run(&["sync"]).exits(1).says("is in LATIN1").says("ENCODING 'UTF8'");
    fs::write(world.path("postgres-password"), "wrong-hunter2").unwrap();
    let run = world.run(&["sync", "-vv"]).exits(1).says("28P01").says("check the user name and password");
    run.never_says("hunter2").never_says("trying again");
}
