//! Topics that are deleted, made by others, or refuse what is sent.

use rdkafka::{
    admin::{AdminClient, AdminOptions},
    producer::{BaseProducer, BaseRecord, Producer},
};
use support::{Kafka, Kind, Then, World, numbers, wait_until};

use crate::{ORDERS, loads::COPY};

fn delete_topic(kafka: &Kafka, table: &str) {
    let (admin, name): (AdminClient<_>, _) = (kafka.client().create().unwrap(), format!("{}.{table}", kafka.name));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(admin.delete_topics(&[&name], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

#[test]
fn a_deleted_topic_is_loaded_anew_and_stops_no_other() {
    let world = World::with_two_tables(Kind::Kafka);
    world.table("dbo.T", "id int PRIMARY KEY");
    world.sql(&format!("INSERT dbo.T SELECT i FROM {}", numbers(100)));
    world.set("range_rows = 10");
    world.configure("[[table]]\nname = 'T'");
    let proxy = world.proxy_source();
    proxy.before(COPY, 4, || Then::Stall);
    let running = world.start(&["sync"]);
    wait_until("some rows are sent", || world.kafka().events("dbo.T").len() >= 20);
    running.kill();
    delete_topic(world.kafka(), "dbo.T");
    world.configure("[[table]]\nname = 'Orders'");
    world.sync();
    assert_eq!(world.rows("SELECT COUNT(*) FROM dbo.T"), ["100"]);

    world.sql("DROP TABLE dbo.T");
    world.sync_exits(3);
    delete_topic(world.kafka(), "dbo.T");
    world.sql("DELETE dbo.Orders WHERE id > 1");
    assert_eq!(world.sync_exits(3).alerts(), ["held dbo.T"]);
    assert_eq!(world.rows(ORDERS), ["1|a"]);
}

#[test]
fn a_topic_that_is_made_again_or_keyed_otherwise_is_loaded_anew() {
    let world = World::with_two_tables(Kind::Kafka);
    let name = &world.kafka().name;
    world.configure(&format!("partitions = 2\nschemas = false\ntopic_prefix = '{name}'\n[[table]]\nname = 'Orders'"));
    world.sync();
    let reloads = || assert_eq!(world.sync().table("dbo.Orders")["loaded"], 3);
    world.edit("partitions = 2", "partitions = 3");
    world.sync_exits(3).says("lower `partitions`");
    world.edit("partitions = 3", "partitions = 2");
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
    world.edit("partitions = 2", "partitions = 1");
    reloads();
    assert_eq!(world.rows(ORDERS), crate::FIRST_ROWS);
    delete_topic(world.kafka(), "dbo.Orders");
    world.kafka().create_topic(&format!("{name}.dbo.Orders"), ("cleanup.policy", "compact"));
    reloads();
    let prefixes = [format!("prefix = '{name}'"), "prefix = 'elsewhere'".into()];
    for [old, new] in [[&*prefixes[0], &prefixes[1]], [&prefixes[1], &prefixes[0]], ["= false", "= true"]] {
        world.edit(old, new);
        reloads();
    }
    world.configure("target_table = 'ORDERS'");
    reloads();
}

#[test]
fn a_topic_is_never_taken_over_or_resumed_with_rows_missing() {
    let world = World::with_two_tables(Kind::Kafka);
    world.sync();
    world.configure("[[table]]\nname = 'Other'\n[[table]]\nname = 'Orders'\nexclude = ['nothing']");
    world.sync_exits(3);
    delete_topic(world.kafka(), "dbo.Orders");
    world.kafka().create_topic(&format!("{}.dbo.Orders", world.kafka().name), ("cleanup.policy", "compact"));
    world.sql("DELETE dbo.Other WHERE id = 1");
    world.sync_exits(3);
    world.edit("exclude = ['nothing']", "");
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 3);

    world.table("dbo.Next", "id int PRIMARY KEY");
    world.edit("name = 'Orders'", "name = 'Next'\ntarget_table = 'Orders'");
    world.sync_exits(3);
    world.sync_exits(3).says("not made for this table");
    assert_eq!(world.rows(ORDERS), crate::FIRST_ROWS);
}

#[test]
fn a_topic_that_refuses_even_markers_stops_no_other() {
    let world = World::with_two_tables(Kind::Kafka);
    world.sync();
    delete_topic(world.kafka(), "dbo.Other");
    // It has a message, and so passes for the old one.
    let (topic, producer): (_, BaseProducer) =
        (format!("{}.dbo.Other", world.kafka().name), world.kafka().client().create().unwrap());
    world.kafka().create_topic(&topic, ("max.message.bytes", "100"));
    producer.send(BaseRecord::<(), _>::to(&topic).payload("0")).unwrap();
    producer.flush(std::time::Duration::from_secs(60)).unwrap();
    world.sql("DELETE dbo.Orders WHERE id = 1");
    assert_eq!(world.sync_exits(3).alerts(), ["held dbo.Other"]);
    world.configure("[[table]]\nname = 'Orders'");
    world.sql("DELETE dbo.Orders WHERE id = 2");
    assert_eq!(world.sync().alerts(), ["deselected dbo.Other"]);
    assert_eq!(world.rows(ORDERS), ["3|c"]);
}

#[test]
fn a_message_that_is_too_large_holds_its_table() {
    for is_the_brokers_limit in [false, true] {
        let world = World::with_two_tables(Kind::Kafka);
        world.table("dbo.T", "id int PRIMARY KEY, v varchar(8000)");
        let topics_limit = if is_the_brokers_limit { "1000" } else { "100000" };
        world.kafka().create_topic(&format!("{}.dbo.T", world.kafka().name), ("max.message.bytes", topics_limit));
        if !is_the_brokers_limit {
            world.configure("max_message_bytes = 3000");
        }
        world.sync();
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(4000).collect();
        world.sql(&format!("INSERT dbo.T VALUES (1, 'small'), (2, '{noise}'); DELETE dbo.Orders WHERE id > 1"));
        assert_eq!(world.sync_exits(3).says("max.message.bytes").alerts(), ["held dbo.T"]);
        assert_eq!((world.kafka().events("dbo.T").len(), world.rows(ORDERS)), (0, vec!["1|a".to_owned()]));
        if is_the_brokers_limit {
            world.sql("DELETE dbo.T WHERE id = 2");
            world.source.wait_for_capture();
            world.run(&["reload", "T"]).exits(0);
            assert_eq!(world.kafka().events("dbo.T"), ["t", "r 1|small"]);
        } else {
            world.edit("bytes = 3000", "bytes = 9000");
            world.sync();
            assert_eq!(world.kafka().events("dbo.T")[0], "c 1|small");
        }
    }
}

#[test]
fn the_topic_of_the_positions_must_be_compacted() {
    let world = World::with_two_tables(Kind::Kafka);
    world.kafka().create_topic(&format!("wakeline.{}.state", world.kafka().name), ("cleanup.policy", "delete"));
    world.sync_exits(1).says("set cleanup.policy=compact");
    world.run(&["check"]).exits(1).says("set cleanup.policy=compact");
}
