//! Logins and TLS.

use std::fs;

use support::{Kind, Server, World};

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
