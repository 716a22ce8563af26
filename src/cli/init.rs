//! `wakeline init`: a config, and the scripts for the DBA.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, IsTerminal},
    path::Path,
    time::Duration,
};

use clap::Args;
use dialoguer::{Input, Password};

use super::Ending;
use crate::{
    config::{Config, Rules, Secret, ServerSettings, TableRule, server_settings},
    engine::selection,
    error::{Error, Result},
    model::{NamePattern, Via},
    report::{Console, setup},
    setup::{
        candidates, config_text,
        propose::propose,
        script::{self, EFFECTS, Wishes},
    },
    source::SqlServerSource,
};

#[derive(Args)]
pub struct InitArguments {
    /// The source, like "Server=db1;Database=Shop;User Id=etl". Without it, an existing config is used
    #[arg(long, value_name = "STRING")]
    connection: Option<String>,
    /// The environment variable that has the password, now and in every run
    #[arg(long, value_name = "NAME", default_value = "WAKELINE_PASSWORD")]
    password_env: String,
    /// Tables or patterns to take; can be repeated [default: all]
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<NamePattern>,
    /// Tables or patterns to leave out; can be repeated
    #[arg(long = "exclude", value_name = "TABLE")]
    exclusions: Vec<NamePattern>,
    /// An existing SQL login for Wakeline to use. It gets the least that it needs, and goes into the config in place
    /// of the one that connects now
    #[arg(long, value_name = "NAME")]
    login: Option<String>,
    /// Ways of finding changes not to propose, like cdc or cdc,change-tracking
    #[arg(long, value_name = "VIA", value_delimiter = ',', value_parser = parse_via)]
    without: Vec<Via>,
    /// How long CDC or Change Tracking keeps changes
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    retention: Duration,
    /// Run the set-up script too
    #[arg(long)]
    apply: bool,
    /// Replace an existing config
    #[arg(long)]
    force: bool,
}

fn parse_via(text: &str) -> Result<Via, serde_json::Error> {
    serde_json::from_value(text.into())
}

fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

fn ask(question: &str, default: &str) -> Result<String> {
    let input = Input::new()
        .with_prompt(question)
        .allow_empty(true)
        .default(default.to_owned())
        .show_default(!default.is_empty());
    input.interact_text().map_err(|error| Error::usage(format!("no answer: {error}")))
}

pub async fn init(path: &Path, mut arguments: InitArguments, console: &Console) -> Result<Ending> {
    let existing = match (path.exists() && !arguments.force, &arguments.connection) {
        (true, None) if arguments.tables.is_empty() && arguments.exclusions.is_empty() => {
            Some(Config::load(path)?.with_secrets()?)
        }
        (true, _) => {
            return Err(Error::usage(format!("{} exists", path.display()))
                .remedy("add --force to replace it, or give no connection or tables to write the scripts for it"));
        }
        (false, _) => None,
    };
    let (connection, server) = match &existing {
        Some(config) => (String::new(), config.source.server.clone()),
        None => connect_with(path, &arguments)?,
    };
    let source = SqlServerSource::new(server.clone(), 1, Rules::default());
    let (health, survey) = (source.health().await?, source.survey_everything().await?);
    let mut policy = existing.as_ref().map(|config| config.policy.clone()).unwrap_or_default();
    let (mut entries, mut reasons) = (Vec::new(), BTreeMap::new());
    if existing.is_none() {
        if is_interactive() && arguments.tables.is_empty() && arguments.exclusions.is_empty() {
            let all: Vec<_> =
                candidates(&survey, &policy).iter().map(|table| setup::Listed::new(table, None)).collect();
            eprintln!("\n{}", setup::tables(&all));
            choose(&mut arguments, health.is_owner)?;
        }
        selection::pick(&arguments.tables, survey.tables.keys(), survey.case_sensitive).map_err(|error| {
            Error::usage(error.message.replace("the config selects", "this login can see"))
                .remedy("correct the name, or connect as a DBA")
        })?;
        policy.rules = Rules::new(rules(&arguments).collect())?;
    }
    let mut tables = candidates(&survey, &policy);
    if existing.is_none() {
        let proposals: Vec<_> =
            tables.iter().map(|table| (table, propose(table, &health, &arguments.without))).collect();
        entries = config_text::entries(&arguments.tables, &arguments.exclusions, &proposals, survey.case_sensitive);
        reasons.extend(proposals.into_iter().filter_map(|(table, proposal)| Some((table.name, proposal?.why))));
        policy.rules = config_text::rules(&entries)?;
        let mut proposed: BTreeMap<_, _> = candidates(&survey, &policy).into_iter().map(|it| (it.name, it)).collect();
        for table in &mut tables {
            match proposed.remove(table.name).filter(|_| reasons.contains_key(table.name)) {
                Some(proposed) => *table = proposed,
                None if table.reading.is_ok() => {
                    table.reading = Err(Error::refused("nothing that is allowed finds its changes"))
                }
                None => {}
            }
        }
    }
    let usable: Vec<_> = tables.iter().filter(|table| table.reading.is_ok()).collect();
    if usable.is_empty() {
        return Err(Error::failed("this login sees no table whose changes can be found")
            .remedy("connect as a DBA, and name Wakeline's own login with --login"));
    }
    let login = arguments.login.as_deref().or(server.user.as_deref().filter(|_| !health.is_owner));
    let user = match login.filter(|_| health.needs_agent()) {
        Some(login) => source.user_of(login).await?,
        None => None,
    };
    let scripts = script::write(
        &usable,
        &health,
        &survey,
        &Wishes { database: &server.database, retention: arguments.retention, login, user },
    );
    let (setup_path, undo_path) = (path.with_extension("setup.sql"), path.with_extension("undo.sql"));
    script::FILE.require_at(&undo_path)?;
    write_script(&setup_path, &scripts.setup)?;
    // What an earlier set-up did still has to be undone, after this one.
    let earlier = fs::read_to_string(&undo_path).unwrap_or_default();
    write_script(
        &undo_path,
        &if earlier.contains(&scripts.undo) { earlier } else { scripts.undo + earlier.trim_start_matches('\u{feff}') },
    )?;
    if existing.is_none() {
        let retention = (arguments.retention.as_secs() / 60).cast_signed().max(health.retention_minutes.unwrap_or(0));
        let connection = ServerSettings::rewritten(&connection, arguments.login.as_deref());
        let password_env = (server.user.is_some() || arguments.login.is_some()).then_some(&*arguments.password_env);
        let retention = Duration::from_secs(retention.cast_unsigned() * 60);
        write(path, &config_text::text(&connection, password_env, retention, &entries))?;
    }
    if arguments.apply {
        source.run_script(&scripts.setup).await.map_err(|error| {
            error
                .about_the_run()
                .during("the set-up script failed")
                .remedy(format!("have a sysadmin run {}", setup_path.display()))
        })?;
    }
    let listed: Vec<_> = tables.iter().map(|table| setup::Listed::new(table, reasons.remove(table.name))).collect();
    let effects =
        if usable.iter().any(|table| table.via == Via::Cdc) { format!("{EFFECTS}\n\n") } else { String::new() };
    let result = serde_json::json!({ "tables": listed, "config": path, "setup": setup_path, "undo": undo_path, "applied": arguments.apply });
    console.result(&result, || {
        let first = if arguments.apply { "The set-up has been run".into() } else { format!("Have a DBA review and run {}", setup_path.display()) };
        let password = if existing.is_none() && server.user.is_some() { format!("Put the login's password in {}. ", arguments.password_env) } else { String::new() };
        format!(
            "{}\n{effects}{first}; {} undoes it.\nThe config is {}. {password}Then run `wakeline check` and `wakeline sync`.\n",
            setup::tables(&listed),
            undo_path.display(),
            path.display()
        )
    });
    Ok(Ending::Done)
}

/// The connection string, and its settings with the password.
fn connect_with(path: &Path, arguments: &InitArguments) -> Result<(String, ServerSettings)> {
    let connection = match &arguments.connection {
        Some(connection) => connection.clone(),
        None if is_interactive() => ask("Source (like Server=db1;Database=Shop;User Id=etl)", "")?,
        None => return Err(Error::usage("there is no terminal to ask on").remedy("name the source with --connection")),
    };
    let typed = ServerSettings::parse(&connection)?;
    let password = match std::env::var(&arguments.password_env) {
        _ if typed.password.is_some() || typed.user.is_none() => None,
        Ok(password) if arguments.login.is_none() || !is_interactive() => Some(password),
        _ if is_interactive() => {
            Some(Password::new().with_prompt("Password").interact().map_err(|it| Error::usage(it.to_string()))?)
        }
        _ => {
            return Err(Error::usage("the login has no password")
                .remedy("put it in WAKELINE_PASSWORD, or in the variable that --password-env names"));
        }
    };
    let server = server_settings(&connection, password.map(Secret::new), None, path.parent().unwrap_or(Path::new("")))?;
    Ok((connection, server))
}

fn choose(arguments: &mut InitArguments, is_owner: bool) -> Result<()> {
    let patterns = |answer: String| {
        answer
            .split(',')
            .filter(|it| !it.trim().is_empty())
            .map(|it| it.parse().map_err(Error::usage))
            .collect::<Result<_>>()
    };
    arguments.tables = patterns(ask("Tables to take, parted by commas", "*")?)?;
    arguments.exclusions = patterns(ask("Tables to leave out", "")?)?;
    if is_owner && arguments.login.is_none() {
        arguments.login = Some(ask("A login with fewer rights for Wakeline to use (none: this one)", "")?)
            .filter(|name| !name.is_empty());
    }
    Ok(())
}

fn rules(arguments: &InitArguments) -> impl Iterator<Item = TableRule> {
    let skipped = arguments.exclusions.iter().map(|name| TableRule { skip: true, ..TableRule::new(name.clone()) });
    arguments.tables.iter().cloned().map(TableRule::new).chain(skipped)
}

/// Without the mark, sqlcmd and Management Studio read a file in the machine's code page.
fn write_script(path: &Path, text: &str) -> Result<()> {
    let text = text.trim_start_matches('\u{feff}');
    script::FILE.write(path, &if text.is_ascii() { text.to_owned() } else { format!("\u{feff}{text}") })
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
}
