//! Splits C into words, punctuation and preprocessor directives. Comments are dropped, and a string
//! or character literal is one token.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// A name, a keyword or a number.
    Word,
    Punctuation(u8),
    Literal,
    /// A whole preprocessor directive, including its continuation lines.
    Directive,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub(super) class: Class,
    pub(super) span: Range<usize>,
}

pub(super) struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
    starts_line: bool,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        let at = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        Self { text, at, starts_line: true }
    }

    /// Skips a comment or a backslash-newline, if one is next. Returns whether anything was
    /// skipped.
    fn skip(&mut self) -> bool {
        let rest = &self.text[self.at..];
        self.at += match rest {
            [b'/', b'*', inner @ ..] => {
                memchr::memmem::find(inner, b"*/").map_or(rest.len(), |it| it + 4)
            }
            [b'/', b'/', ..] => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
            [b'\\', b'\n', ..] => 2,
            [b'\\', b'\r', b'\n', ..] => 3,
            _ => return false,
        };
        true
    }

    /// Skips the rest of a string or character literal. An unclosed literal ends with its line,
    /// because text under `#if 0` may contain a lone apostrophe.
    fn literal(&mut self, quote: u8) {
        while let Some(&byte) = self.text.get(self.at).filter(|it| **it != b'\n') {
            self.at = (self.at + 1 + usize::from(byte == b'\\')).min(self.text.len());
            if byte == quote {
                break;
            }
        }
    }

    fn directive(&mut self) {
        while let Some(&byte) = self.text.get(self.at).filter(|it| **it != b'\n') {
            if !self.skip() {
                self.at += 1;
                if byte == b'"' {
                    self.literal(byte);
                }
            }
        }
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        loop {
            let (start, byte) = (self.at, *self.text.get(self.at)?);
            if self.skip() {
                continue;
            }
            self.at += 1;
            let class = match byte {
                _ if byte.is_ascii_whitespace() => {
                    self.starts_line |= byte == b'\n';
                    continue;
                }
                b'#' if self.starts_line => {
                    self.directive();
                    Class::Directive
                }
                b'"' | b'\'' => {
                    self.literal(byte);
                    Class::Literal
                }
                _ if is_word(byte) => {
                    self.at += self.text[self.at..].iter().take_while(|it| is_word(**it)).count();
                    Class::Word
                }
                _ => Class::Punctuation(byte),
            };
            self.starts_line = false;
            return Some(Token { class, span: start..self.at });
        }
    }
}
