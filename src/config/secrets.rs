//! Passwords, tokens and secret URLs: where they come from, and keeping them out of messages.

use std::{
    env, fmt,
    path::{Path, PathBuf},
};

use super::read_text;
use crate::error::{Error, Result};

/// Text that must reach no log.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// An Entra access token. One lasts about an hour, so a file is read again for each login.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    Fixed(Secret),
    File(PathBuf),
}

impl Token {
    pub fn read(&self) -> Result<Secret> {
        match self {
            Self::Fixed(token) => Ok(token.clone()),
            // Whatever renews it may be writing it just now.
            Self::File(path) => from_file(path).map_err(|error| Error::passing(error.message)),
        }
    }
}

/// Gathers a config's secrets. One that cannot be had does not stop that, so that people can still be told.
pub(super) struct Secrets<'a> {
    pub folder: &'a Path,
    pub missing: Option<Error>,
    /// Those that were read.
    pub files: Vec<PathBuf>,
}

impl Secrets<'_> {
    /// `None` if neither place is named, or the secret is missing there.
    pub fn find(&mut self, what: &str, variable: Option<String>, file: Option<PathBuf>) -> Option<Secret> {
        let found = match (variable, file.map(|file| self.folder.join(file))) {
            (Some(_), Some(_)) => Err(Error::usage(format!("set `{what}_env` or `{what}_file`, not both"))),
            (Some(variable), None) => from_variable(what, &variable),
            (None, Some(file)) => from_file(self.files.push_mut(file)),
            (None, None) => return None,
        };
        found.map_err(|error| self.missing.get_or_insert(error)).ok()
    }

    /// An empty one stands in for a password that is missing.
    pub fn password(&mut self, variable: Option<String>, file: Option<PathBuf>) -> Option<Secret> {
        (variable.is_some() || file.is_some()).then(|| self.find("password", variable, file).unwrap_or_default())
    }

    pub fn token(&mut self, variable: Option<String>, file: Option<PathBuf>) -> Option<Token> {
        let is_named = variable.is_some() || file.is_some();
        let token = self.find("token", variable, file.clone()).unwrap_or_default();
        file.map(|file| Token::File(self.folder.join(file))).or(is_named.then_some(Token::Fixed(token)))
    }
}

fn from_file(path: &Path) -> Result<Secret> {
    Ok(Secret::new(read_text(path)?.trim_end_matches(['\r', '\n'])))
}

fn from_variable(what: &str, variable: &str) -> Result<Secret> {
    env::var(variable).map(Secret::new).map_err(|_| {
        let (key, remedy) = (format!("`{what}_env`"), "set it for the account that runs Wakeline");
        match looks_like_a_variable(variable) {
            true => Error::usage(format!("the environment variable {variable}, which {key} names, is not set"))
                .remedy(remedy),
            // People do put the secret itself there.
            false => Error::usage(format!("the environment variable that {key} names is not set"))
                .remedy(format!("{remedy}; {key} takes its name, not the {what}")),
        }
    })
}

/// `PGPASSWORD`, `DB1_PASSWORD` and `shop_password` do. `HUNTER2` and `my_s3cret` do not.
fn looks_like_a_variable(text: &str) -> bool {
    let is_all = |is_letter: fn(&u8) -> bool| text.bytes().all(|byte| is_letter(&byte) || byte == b'_');
    is_all(u8::is_ascii_uppercase)
        || (text.contains('_') && is_all(u8::is_ascii_lowercase))
        || (text.contains('_') && is_all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()))
}

/// Whether a setting's value has run on into a password, because the separator between the two is wrong or missing.
pub(super) fn runs_into_a_password(value: &str) -> bool {
    let value = value.to_lowercase();
    let introduces_one = |(at, word): (usize, &str)| {
        let (before, after) = (&value[..at], &value[at + word.len()..]);
        after.trim_start().starts_with(['=', ':']) || (before.ends_with([' ', ',', ';', '&']) && !after.is_empty())
    };
    ["password", "passwd", "pwd"].iter().any(|word| value.match_indices(word).any(introduces_one))
}

/// Whether it could be a host's name or address, and so holds no login.
pub(super) fn is_host(text: &str) -> bool {
    text.parse::<std::net::Ipv6Addr>().is_ok() || text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_is_renewed_in_its_file_is_used_for_the_next_login() {
        let folder = tempfile::tempdir().unwrap();
        let renew = |token| std::fs::write(folder.path().join("token"), token).unwrap();
        renew("first\n");
        let mut secrets = Secrets { folder: folder.path(), missing: None, files: Vec::new() };
        let token = secrets.token(None, Some("token".into())).unwrap();
        renew("second\n");
        assert_eq!(token.read().unwrap().expose(), "second");
    }
}
