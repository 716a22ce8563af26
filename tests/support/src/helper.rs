//! A server of tests/python, which ends with its owner.

use std::{
    env,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

pub struct Helper {
    pub port: u16,
    child: Child,
    pub folder: TempDir,
}

impl Helper {
    /// The script gets the folder, and then the arguments.
    pub fn start(script: &str, folder: TempDir, arguments: &[&str]) -> Self {
        let python = env::var_os("WAKELINE_TEST_PYTHON").expect("scripts/test sets WAKELINE_TEST_PYTHON");
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../python").join(script);
        let mut command = Command::new(python);
        command.arg("-B").arg(script).arg(folder.path()).args(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { port: line.trim().parse().expect("the server says its port"), child, folder }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
