//! A run of the `wakeline` binary.

use std::{
    fs::File,
    io::{Read, Seek},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

pub struct Running {
    pub child: Child,
    output: [File; 2],
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let output = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdin(Stdio::null()).stdout(output[0].try_clone().unwrap()).stderr(output[1].try_clone().unwrap());
        Self { child: command.spawn().unwrap(), output }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// As `kill -9` does.
    pub fn kill(mut self) -> Run {
        let _ = self.child.kill();
        self.finish()
    }

    pub fn finish(mut self) -> Run {
        crate::wait_until("wakeline has ended", || self.has_ended());
        let [stdout, stderr] = self.output.each_mut().map(|file| {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
            text
        });
        Run { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}

#[derive(Debug)]
pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.mentions(words), "no `{words}` in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.mentions(words), "`{words}` in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    fn mentions(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    /// The kinds of the alerts in a `--json` result, each with its table.
    pub fn alerts(&self) -> Vec<String> {
        let alert =
            |alert: &Value| format!("{} {}", alert["kind"].as_str().unwrap(), alert["table"].as_str().unwrap_or("-"));
        self.json()["alerts"].as_array().unwrap().iter().map(alert).collect()
    }

    /// The entry of a table in a `--json` result.
    #[track_caller]
    pub fn table(&self, name: &str) -> Value {
        let found = self.json()["tables"].as_array().and_then(|all| all.iter().find(|it| it["table"] == name).cloned());
        found.unwrap_or_else(|| panic!("no {name} in:\n{}\n{}", self.stdout, self.stderr))
    }
}
