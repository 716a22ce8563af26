//! A small shop, synced to DuckDB twice and then proved equal.

use support::{Kind, World};

fn main() {
    let world = World::new(Kind::DuckDb);
    let wakeline = |command: &str| {
        world.source.wait_for_capture();
        println!("\n$ wakeline {command}\n{}", world.run(&[command, "--verbose"]).exits(0).stdout);
    };
    world.table("dbo.Customers", "Id int PRIMARY KEY, Name nvarchar(50) NOT NULL");
    world.table("dbo.Orders", "Id int PRIMARY KEY, CustomerId int NOT NULL, Total money, Status varchar(10)");
    world.sql("INSERT dbo.Customers VALUES (1, N'Corner Café'), (2, N'Книжная лавка')");
    world.sql("INSERT dbo.Orders VALUES (100, 1, 19.90, 'new'), (101, 2, 250, 'new'), (102, 2, 7.5, 'new')");
    println!("The shop has two customers and three orders. Its wakeline.toml is:\n\n{}", world.config().trim_end());
    wakeline("sync");

    println!("One order is shipped, one is cancelled, and two more come in.");
    world.sql("UPDATE dbo.Orders SET Status = 'shipped' WHERE Id = 100; DELETE dbo.Orders WHERE Id = 102");
    world.sql("INSERT dbo.Orders VALUES (103, 1, 42, 'new'), (104, 2, 0.99, 'new')");
    wakeline("sync");

    let query = "SELECT o.Id, c.Name, o.Total, o.Status FROM dbo.Orders o JOIN dbo.Customers c ON c.Id = o.CustomerId";
    println!("In warehouse.duckdb: {query}\n");
    world.rows(query).iter().for_each(|row| println!("  {}", row.replace('|', "  ")));
    wakeline("reconcile");
}
