//! Text to tokens.

use crate::error::Result;
use crate::types::value::unhex;

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Word(String),
    Quoted(String),
    Variable(String),
    Number(String),
    Text { text: String, national: bool },
    Binary(Vec<u8>),
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 29] = [
    "<>", "!=", "<=", ">=", "::", "+=", "-=", "*=", "/=", "|=", "(", ")", ",", ".", ";", "=", "<", ">", "+", "-", "*",
    "/", "%", "&", "|", "^", "~", ":", "$",
];

/// Each token with the range of text that it came from.
pub fn tokens(sql: &str) -> Result<Vec<(Token, std::ops::Range<usize>)>> {
    let mut tokens = Vec::new();
    let mut rest = skip_blank(sql)?;
    while !rest.is_empty() {
        let (token, length) = token(rest)?;
        let start = sql.len() - rest.len();
        tokens.push((token, start..start + length));
        rest = skip_blank(&rest[length..])?;
    }
    tokens.push((Token::End, sql.len()..sql.len()));
    Ok(tokens)
}

fn skip_blank(mut rest: &str) -> Result<&str> {
    loop {
        rest = rest.trim_start();
        if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |parts| parts.1);
        } else if rest.starts_with("/*") {
            let (mut depth, mut at) = (1, 2);
            while depth > 0 {
                match rest.as_bytes().get(at..at + 2) {
                    Some(b"/*") => (depth, at) = (depth + 1, at + 2),
                    Some(b"*/") => (depth, at) = (depth - 1, at + 2),
                    Some(_) => at += 1,
                    None => bail!(113, "Missing end comment mark '*/'."),
                }
            }
            rest = &rest[at..];
        } else {
            return Ok(rest);
        }
    }
}

fn token(rest: &str) -> Result<(Token, usize)> {
    let run = |from: usize, belongs: fn(char) -> bool| {
        rest[from..].find(|c| !belongs(c)).map_or(rest.len(), |end| from + end)
    };
    let in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '@' | '#' | '$');
    Ok(match rest.as_bytes() {
        [b'\'', ..] | [b'N', b'\'', ..] => {
            let national = rest.starts_with('N');
            let (text, end) = quoted(rest, usize::from(national) + 1, '\'')?;
            (Token::Text { text, national }, end)
        }
        [open @ (b'[' | b'"'), ..] => {
            let (name, end) = quoted(rest, 1, if *open == b'[' { ']' } else { '"' })?;
            (Token::Quoted(identifier(&name)?), end)
        }
        [b'0', b'x' | b'X', ..] => {
            let end = run(2, |c| c.is_ascii_hexdigit());
            let digits = format!("{}{}", "0".repeat(end % 2), &rest[2..end]);
            (Token::Binary(unhex(&digits).unwrap_or_default()), end)
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let mut end = run(0, |c| c.is_ascii_digit() || c == '.');
            if let [b'e' | b'E', b'+' | b'-' | b'0'..=b'9', ..] = rest.as_bytes()[end..] {
                end = run(end + 2, |c| c.is_ascii_digit());
            }
            (Token::Number(rest[..end].into()), end)
        }
        [b'@', ..] => (Token::Variable(rest[..run(0, in_word)].to_lowercase()), run(0, in_word)),
        _ if rest.starts_with(|c| in_word(c) && c != '$') => {
            (Token::Word(identifier(&rest[..run(0, in_word)])?), run(0, in_word))
        }
        _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Token::Symbol(symbol), symbol.len()),
            None => bail!(102, "Incorrect syntax near '{}'.", rest.chars().next().unwrap_or(' ')),
        },
    })
}

fn identifier(name: &str) -> Result<String> {
    if name.encode_utf16().count() > 128 {
        bail!(103, "The identifier that starts with '{name:.128}' is too long. Maximum length is 128.");
    }
    Ok(name.into())
}

fn quoted(rest: &str, mut at: usize, close: char) -> Result<(String, usize)> {
    let mut text = String::new();
    loop {
        let Some(length) = rest[at..].find(close) else {
            bail!(105, "Unclosed quotation mark after the character string '{:.80}'.", &rest[at..]);
        };
        text += &rest[at..at + length];
        at += length + 1;
        if !rest[at..].starts_with(close) {
            return Ok((text, at));
        }
        text.push(close);
        at += 1;
    }
}
