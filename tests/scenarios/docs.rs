//! The examples in the README and the manual.

use std::{fs, path::Path};

use support::{Kind, World};

/// Those in this language, of all pages.
fn examples(language: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let texts = pages.chain(["README.md", "CONTRIBUTING.md"].map(|it| root.join(it))).map(fs::read_to_string);
    let all: String = texts.map(Result::unwrap).collect();
    let blocks = all.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    let blocks = blocks.inspect(|(it, _)| assert!(["toml", "sh", "console", "sql", "text"].contains(it), "```{it}"));
    let found = Vec::from_iter(blocks.filter(|(it, _)| *it == language).map(|(_, text)| text.to_owned()));
    assert!(!found.is_empty(), "no example in {language}");
    found
}

#[test]
fn every_config_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), "https://example.com/secret").unwrap();
    for example in examples("toml") {
        let source = if example.contains("[source]") {
            ""
        } else {
            "[source]\nconnection = 'Server=db1;Database=Shop;User Id=etl;Password=x'\n"
        };
        // A test cannot set its own environment, so a variable that is always there stands in.
        let line = |line: &str| match line.split_once("_env = ") {
            Some(("webhook", _)) => "webhook = 'https://example.com/hook'\n".into(),
            Some((key, _)) => format!("{key}_env = 'PATH'\n"),
            None => format!("{line}\n"),
        };
        let text = source.to_owned() + &example.lines().map(line).collect::<String>();
        if let Err(error) = wakeline::config::Config::parse(&text, &folder.path().join("wakeline.toml")) {
            panic!("{error}\nin:\n{example}");
        }
    }
}

/// Each is run where there is no config and no password, so that it stops just past its arguments.
#[test]
fn every_command_line_is_understood() {
    let folder = tempfile::tempdir().unwrap();
    for line in examples("sh").iter().flat_map(|example| example.lines()) {
        let words = Vec::from_iter(line.split('#').next().unwrap().split_whitespace());
        match words.first().copied().unwrap_or_default() {
            "" => {}
            "wakeline" => {
                let mut command = std::process::Command::new(support::binary("wakeline"));
                let quoted = line.split('#').next().unwrap().split('"').enumerate();
                let arguments = quoted
                    .flat_map(|(at, part)| if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
                command.args(arguments.skip(1)).current_dir(folder.path()).env_remove("WAKELINE_PASSWORD");
                let run = support::Running::start(&mut command).finish().exits(2).never_says("Usage:");
                run.says(if words[1] == "init" { "WAKELINE_PASSWORD" } else { "wakeline.toml" });
            }
            script if script.contains('/') => {
                assert!(Path::new(env!("CARGO_MANIFEST_DIR")).join(script).exists(), "{line}")
            }
            other => assert!(["cargo", "sqlcmd", "export", "pipx", "tar"].contains(&other), "{line}"),
        }
    }
}

#[test]
fn every_query_runs() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.configure("[[table]]\nname = 'Orders'\nmode = 'history'");
    world.sync();
    for example in examples("sql").iter().filter(|example| !example.starts_with("ATTACH")) {
        assert_eq!(world.rows(&example.replace("2027-", "2127-")).len(), 3, "{example}");
    }
}

#[test]
fn a_converted_duckdb_file_goes_on_with_no_reload() {
    let world = World::with_two_tables(Kind::DuckDb);
    world.sync();
    let conversion = examples("sql").into_iter().find(|example| example.starts_with("ATTACH")).unwrap();
    let in_its_folder = format!("ATTACH '{}", world.path("").display());
    support::Warehouse::DuckDb(world.path("client.duckdb")).execute(&conversion.replace("ATTACH '", &in_its_folder));
    fs::rename(world.path("converted.duckdb"), world.path("warehouse.duckdb")).unwrap();
    world.sql("DELETE dbo.Orders WHERE id > 1");
    assert_eq!(world.sync().table("dbo.Orders")["loaded"], 0);
    assert_eq!(world.rows(crate::ORDERS), ["1|a"]);
}

#[test]
fn the_transcript_is_the_demos() {
    let demo = std::process::Command::new(support::binary("demo")).output().unwrap();
    let without_lsn = |line: &str| line.split("  0x").next().unwrap().trim_end().to_owned();
    let shown = Vec::from_iter(String::from_utf8(demo.stdout).unwrap().lines().map(without_lsn));
    for line in examples("console").concat().lines().filter(|line| !line.starts_with('$')) {
        assert!(shown.contains(&without_lsn(line)), "{line}\nis not in {shown:#?}");
    }
}
