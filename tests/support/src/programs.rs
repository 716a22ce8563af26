//! The workspace's binaries and examples. Only Cargo knows where it puts them.

use std::{
    collections::HashMap,
    env,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
};

use serde_json::Value;

static PROGRAMS: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(build);

/// Up to date, and built with the caller's profile. `WAKELINE_TEST_BINARY` takes the place of `wakeline`.
pub fn binary(name: &str) -> PathBuf {
    let installed = env::var_os("WAKELINE_TEST_BINARY").filter(|_| name == "wakeline");
    installed.map_or_else(|| PROGRAMS[name].clone(), PathBuf::from)
}

fn build() -> HashMap<String, PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--workspace", "--bins", "--examples", "--message-format=json-render-diagnostics"]);
    cargo.args(["--profile", if cfg!(debug_assertions) { "dev" } else { "release" }]);
    // Cargo has set these for the caller. Build scripts watch them, and would run again.
    let is_of_the_caller =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| name.starts_with(it));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_of_the_caller)) {
        cargo.env_remove(name);
    }
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the workspace does not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap);
    let program =
        |message: Value| Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()));
    messages.filter_map(program).collect()
}
