//! T-SQL text to a syntax tree, by recursive descent.

mod admin;
pub mod ast;
mod definition;
mod expression;
mod lexer;
mod modify;
mod query;
mod statement;

use std::ops::Range;

use ast::{Name, Statement, TypeName};
use lexer::Token;

use crate::error::{Error, Result};

/// Words that cannot be a name unless quoted.
const RESERVED: &str = "\
    add all alter and any as asc authorization backup begin between break browse bulk by cascade case check checkpoint \
     close clustered coalesce collate column commit compute constraint contains continue convert create cross current \
     current_date current_time current_timestamp current_user cursor database dbcc deallocate declare default delete \
     deny desc distinct distributed double drop else end errlvl escape except exec execute exists exit external fetch \
     file fillfactor for foreign freetext from full function goto grant group having holdlock identity \
     identity_insert identitycol if in index inner insert intersect into is join key kill left like lineno merge \
     national nocheck nonclustered not null nullif of off offsets on open option or order outer over percent pivot \
     plan primary print proc procedure public raiserror read readtext reconfigure references replication restore \
     restrict return revert revoke right rollback rowcount rowguidcol rule save schema select session_user set \
     setuser shutdown some statistics system_user table tablesample textsize then to top tran transaction trigger \
     truncate union unique unpivot update use user values varying view waitfor when where while with";

fn is_reserved(word: &str) -> bool {
    static WORDS: std::sync::LazyLock<std::collections::HashSet<&str>> =
        std::sync::LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.contains(word.to_ascii_lowercase().as_str())
}

/// `legacy` refuses what SQL Server 2008 R2 does not know.
pub fn batch(sql: &str, legacy: bool) -> Result<Vec<Statement>> {
    Parser::whole(sql, legacy, |parser| parser.statements(|parser| *parser.peek() == Token::End))
}

pub fn name(text: &str) -> Option<Name> {
    Parser::whole(text, false, |parser| parser.dotted(Parser::any_word)).ok()
}

pub fn names(text: &str) -> Result<Vec<String>> {
    Parser::whole(text, false, |parser| parser.list(Parser::any_word))
}

/// Every keyword and name in a formula.
pub fn words(text: &str) -> Vec<String> {
    let tokens = lexer::tokens(text).unwrap_or_default().into_iter();
    tokens
        .filter_map(|(token, _)| if let Token::Word(word) | Token::Quoted(word) = token { Some(word) } else { None })
        .collect()
}

/// The parameter list of `sp_executesql`.
pub fn parameters(text: &str) -> Result<Vec<(String, TypeName)>> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    Parser::whole(text, false, |parser| {
        parser.list(|parser| {
            let name = parser.variable()?;
            parser.eat("as");
            let ty = parser.type_name()?;
            parser.eat_any(&["output", "out"]);
            Ok((name, ty))
        })
    })
}

struct Parser<'a> {
    sql: &'a str,
    tokens: Vec<(Token, Range<usize>)>,
    at: usize,
    legacy: bool,
    declared: Vec<String>,
}

impl<'a> Parser<'a> {
    fn whole<T>(sql: &'a str, legacy: bool, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self { sql, tokens: lexer::tokens(sql)?, at: 0, legacy, declared: Vec::new() };
        let parsed = parse(&mut parser)?;
        if *parser.peek() == Token::End { Ok(parsed) } else { Err(parser.unexpected()) }
    }

    fn ahead(&self, distance: usize) -> &Token {
        &self.tokens[(self.at + distance).min(self.tokens.len() - 1)].0
    }

    fn peek(&self) -> &Token {
        self.ahead(0)
    }

    /// Consumes the next token if `accept` makes something of it.
    fn take<T>(&mut self, accept: impl FnOnce(&Token) -> Option<T>) -> Result<T> {
        let taken = accept(self.peek()).ok_or_else(|| self.unexpected())?;
        self.at += 1;
        Ok(taken)
    }

    fn unexpected(&self) -> Error {
        let (token, span) = &self.tokens[self.at.min(self.tokens.len().saturating_sub(2))];
        match token {
            Token::Word(word) if is_reserved(word) => error!(156, "Incorrect syntax near the keyword '{word}'."),
            _ => error!(102, "Incorrect syntax near '{:.128}'.", &self.sql[span.clone()]),
        }
    }

    fn text_since(&self, token: usize) -> String {
        self.sql[self.tokens[token].1.start..self.tokens[self.at - 1].1.end].into()
    }

    fn is_at(&self, distance: usize, expected: &str) -> bool {
        match self.ahead(distance) {
            Token::Word(word) => word.eq_ignore_ascii_case(expected),
            Token::Symbol(symbol) => *symbol == expected,
            _ => false,
        }
    }

    /// Whether these words and symbols, separated by spaces, come next.
    fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(distance, part)| self.is_at(distance, part))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let seen = self.sees(phrase);
        if seen {
            self.at += phrase.split(' ').count();
        }
        seen
    }

    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    /// Like `eat`, for syntax that came after 2008 R2.
    fn eat_modern(&mut self, phrase: &str) -> bool {
        !self.legacy && self.eat(phrase)
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Parses what follows the phrase, if the phrase is there.
    fn after<T>(&mut self, phrase: &str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| parse(self)).transpose()
    }

    fn sees_identifier(&self) -> bool {
        match self.peek() {
            Token::Word(word) => !is_reserved(word),
            token => matches!(token, Token::Quoted(_)),
        }
    }

    fn identifier(&mut self) -> Result<String> {
        if self.sees_identifier() { self.any_word() } else { Err(self.unexpected()) }
    }

    fn any_word(&mut self) -> Result<String> {
        self.take(|token| if let Token::Word(word) | Token::Quoted(word) = token { Some(word.clone()) } else { None })
    }

    fn keyword(&mut self) -> Result<String> {
        Ok(self.any_word()?.to_lowercase())
    }

    fn variable(&mut self) -> Result<String> {
        self.take(|token| if let Token::Variable(name) = token { Some(name.clone()) } else { None })
    }

    fn string(&mut self) -> Result<String> {
        self.take(|token| if let Token::Text { text, .. } = token { Some(text.clone()) } else { None })
    }

    fn integer(&mut self) -> Result<i64> {
        let sign = if self.eat("-") { "-" } else { "" };
        self.take(|token| if let Token::Number(digits) = token { format!("{sign}{digits}").parse().ok() } else { None })
    }

    /// A word, number or string, as the setting of an option.
    fn setting(&mut self) -> Result<String> {
        self.keyword().or_else(|_| self.string()).or_else(|_| self.integer().map(|number| number.to_string()))
    }

    fn name(&mut self) -> Result<Name> {
        match self.peek() {
            Token::Variable(_) => Ok(Name { object: self.variable()?, ..Name::default() }),
            _ => self.dotted(Self::identifier),
        }
    }

    fn dotted(&mut self, part: fn(&mut Self) -> Result<String>) -> Result<Name> {
        let mut name = Name { object: part(self)?, ..Name::default() };
        while name.database.is_none() && self.eat(".") {
            name = match self.eat(".") {
                true => Name { database: Some(name.object), schema: None, object: part(self)? },
                false => Name { database: name.schema, schema: Some(name.object), object: part(self)? },
            };
        }
        Ok(name)
    }

    fn type_name(&mut self) -> Result<TypeName> {
        let name = if self.eat("double precision") {
            Name { object: "float".into(), ..Name::default() }
        } else {
            self.name()?
        };
        let argument =
            |parser: &mut Self| if parser.eat("max") { Ok(crate::types::MAX) } else { Ok(parser.integer()? as u32) };
        let arguments = if self.sees("(") { self.bracketed_list(argument)? } else { Vec::new() };
        Ok(TypeName { name, arguments })
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn bracketed<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let parsed = parse(self)?;
        self.expect(")")?;
        Ok(parsed)
    }

    fn bracketed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.bracketed(|parser| parser.list(item))
    }

    fn optional_columns(&mut self) -> Result<Vec<String>> {
        let listed = self.sees("(") && !self.sees_query();
        if listed { self.bracketed_list(Self::identifier) } else { Ok(Vec::new()) }
    }

    /// Hints and storage options in brackets: their words, in lower case.
    fn options(&mut self) -> Result<Vec<String>> {
        self.expect("(")?;
        let mut words = Vec::new();
        while !self.eat(")") {
            match self.peek() {
                Token::End => return Err(self.unexpected()),
                Token::Symbol("(") => drop(self.options()?),
                Token::Word(_) => words.push(self.keyword()?),
                _ => self.at += 1,
            }
        }
        Ok(words)
    }
}
