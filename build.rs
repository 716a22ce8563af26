//! Points the linker at DuckDB's prebuilt library, unless the `bundled` feature compiles DuckDB in.

use std::{env, process::Command};

fn main() {
    println!("cargo:rerun-if-env-changed=DUCKDB_LIB_DIR");
    println!("cargo:rerun-if-changed=scripts/duckdb-lib");
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return;
    }
    let folder = env::var("DUCKDB_LIB_DIR").unwrap_or_else(|_| fetch_library());
    println!("cargo:rustc-link-search=native={folder}");
    if env::var_os("CARGO_CFG_UNIX").is_some() {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{folder}");
        // Builds again, and so fetches again, if the cache was emptied.
        println!("cargo:rerun-if-changed={folder}");
    }
}

fn fetch_library() -> String {
    const REMEDY: &str = "build with `--features bundled`, or set DUCKDB_LIB_DIR to a folder that holds the library";
    match Command::new("sh").arg("scripts/duckdb-lib").output() {
        Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).trim().to_owned(),
        Ok(output) => panic!("cannot fetch DuckDB's library: {}\n{REMEDY}", String::from_utf8_lossy(&output.stderr)),
        Err(error) => panic!("cannot fetch DuckDB's library: {error}\n{REMEDY}"),
    }
}
