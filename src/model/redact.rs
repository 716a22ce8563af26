//! Keeping rows' values, and commands for the terminal, out of what is logged and shown.

use std::{
    borrow::Cow,
    io::{self, IsTerminal},
};

/// A server's message, up to the first place where it could quote a value.
pub fn before_values(message: &str) -> String {
    before(message, |c| c.is_ascii_digit() || c.is_control() || "'\"`([{:=«„“‘「".contains(c))
}

/// A message up to its first character that is an `end`. Only a person at a terminal can ask for the rest.
pub fn before(message: &str, is_end: impl Fn(char) -> bool) -> String {
    let Some(end) = message.find(is_end) else { return message.to_owned() };
    if io::stderr().is_terminal() {
        tracing::debug!("in full: {message}");
    }
    format!("{} …", message[..end].trim_end())
}

/// A statement with its strings and binary constants left out, which can be a salt or a key.
pub fn without_constants(sql: &str) -> String {
    let (mut shown, mut rest) = (String::new(), sql);
    while let Some(first) = rest.chars().next() {
        let after_quote = |closer| super::expression::take_quoted(&rest[1..], closer).map_or("", |(_, after)| after);
        let (piece, after) = match first {
            '[' => rest.split_at(rest.len() - after_quote(']').len()),
            '\'' => ("'…'", after_quote('\'')),
            '0' if rest.starts_with("0x") => ("0x…", rest[2..].trim_start_matches(|c: char| c.is_ascii_hexdigit())),
            _ => rest.split_at(first.len_utf8()),
        };
        shown += piece;
        rest = after;
    }
    shown
}

/// With every control character but the line feed written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_command = |c: char| c.is_control() && c != '\n';
    if !text.contains(is_command) {
        return text.into();
    }
    text.chars().map(|c| if is_command(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_cut_however_it_is_quoted() {
        for message in ["bad value 'a'secret'", "bad value = secret", "bad value (secret", "bad value 4111 secret"] {
            assert_eq!(before_values(message), "bad value …");
        }
        assert_eq!(before_values("Divide by zero error encountered."), "Divide by zero error encountered.");
    }

    #[test]
    fn constants_go_and_names_stay() {
        assert_eq!(without_constants("[it's] + N'sa''lt' + 0x0A1b, 10"), "[it's] + N'…' + 0x…, 10");
    }
}
