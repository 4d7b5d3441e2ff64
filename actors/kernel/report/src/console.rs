//! Splits a log's bytes into lines of text, in constant memory, whatever encoding the file has.
//!
//! No decoder is needed. A kernel prints ASCII, so the zero bytes of UTF-16 can be dropped in the
//! same way as noise from a serial line.

use std::io::{self, Read};

use regex::bytes::Regex;

const BLOCK_SIZE: usize = 64 << 10;
/// A line longer than this many bytes is read in pieces.
const MAX_LINE_LEN: usize = 4096;
/// How many bytes before the read position stay in the buffer, for [`Console::earlier`].
const LOOKBACK_BYTES: usize = 4096;

/// The state of [`clean`], which carries over when a block ends inside a CRLF or an escape
/// sequence.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Text,
    /// A carriage return has just ended the line, so a following line feed is dropped.
    AfterReturn,
    AfterEscape,
    /// Inside a terminal control sequence, such as a colour code.
    Control,
}

pub(crate) struct Console<'a> {
    source: Box<dyn Read + 'a>,
    raw: Vec<u8>,
    state: State,
    /// The cleaned text. The part before `at` has been read.
    text: Vec<u8>,
    at: usize,
    /// The first bytes of a UTF-8 character, which the next block may complete.
    partial: Vec<u8>,
    has_ended: bool,
}

impl<'a> Console<'a> {
    pub(crate) fn new(source: impl Read + 'a) -> Self {
        let (source, raw, state) = (Box::new(source), vec![0; BLOCK_SIZE], State::Text);
        Self { source, raw, state, text: Vec::new(), at: 0, partial: Vec::new(), has_ended: false }
    }

    /// Skips ahead to the first line that matches `wanted`, without parsing the lines before it.
    pub(crate) fn skip_to(&mut self, wanted: &Regex) -> io::Result<()> {
        loop {
            let unread = &self.text[self.at..];
            let found = wanted.find(unread).map(|it| it.start());
            let passed = &unread[..found.unwrap_or(unread.len())];
            let line = memchr::memrchr(b'\n', passed).map_or(0, |end| end + 1);
            self.at += line.max(passed.len().saturating_sub(MAX_LINE_LEN / 2));
            if found.is_some() || !self.fill()? {
                return Ok(());
            }
        }
    }

    pub(crate) fn line(&mut self) -> io::Result<Option<String>> {
        loop {
            let unread = &self.text[self.at..];
            let window = &unread[..unread.len().min(MAX_LINE_LEN)];
            let length = match memchr::memchr(b'\n', window) {
                Some(end) => end + 1,
                None if window.len() == MAX_LINE_LEN || self.has_ended => window.len(),
                None => {
                    self.fill()?;
                    continue;
                }
            };
            self.at += length;
            return Ok((length > 0).then(|| text(&window[..length])));
        }
    }

    /// The lines before the most recently read line, newest first.
    pub(crate) fn earlier(&self) -> impl Iterator<Item = String> {
        let read = &self.text[self.at.saturating_sub(LOOKBACK_BYTES)..self.at];
        read.strip_suffix(b"\n").unwrap_or(read).rsplit(|byte| *byte == b'\n').skip(1).map(text)
    }

    /// Reads the next block into the buffer. Returns false at the end of the input.
    fn fill(&mut self) -> io::Result<bool> {
        self.text.drain(..self.at.saturating_sub(LOOKBACK_BYTES));
        self.at = self.at.min(LOOKBACK_BYTES);
        let count = loop {
            match self.source.read(&mut self.raw) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        self.has_ended = count == 0;
        let start = self.text.len();
        self.text.append(&mut self.partial);
        self.state = clean(&self.raw[..count], self.state, &mut self.text);
        // Invalid UTF-8 is dropped as serial line noise, except for an incomplete last character.
        if str::from_utf8(&self.text[start..]).is_err() {
            for chunk in self.text.split_off(start).utf8_chunks() {
                self.text.extend_from_slice(chunk.valid().as_bytes());
                chunk.invalid().clone_into(&mut self.partial);
            }
        }
        Ok(!self.has_ended)
    }
}

/// Appends `raw` to `text` with Unix line endings, dropping control characters and escape
/// sequences.
fn clean(mut raw: &[u8], mut state: State, text: &mut Vec<u8>) -> State {
    let is_plain = |byte: &u8| (*byte >= b' ') | (*byte == b'\n') | (*byte == b'\t');
    loop {
        if state == State::Text {
            // Without an early exit, the test of a chunk becomes a few vector instructions.
            let is_all_plain =
                |chunk: &&[u8]| chunk.iter().fold(true, |all, it| all & is_plain(it));
            let whole = 32 * raw.chunks_exact(32).take_while(is_all_plain).count();
            let length = whole + raw[whole..].iter().take_while(|it| is_plain(it)).count();
            text.extend_from_slice(&raw[..length]);
            raw = &raw[length..];
        }
        let Some((&byte, rest)) = raw.split_first() else { return state };
        raw = rest;
        state = match (state, byte) {
            (_, 0x1b) => State::AfterEscape,
            (State::AfterEscape, b'[' | b'(') | (State::Control, b' '..=b'?') => State::Control,
            (State::Control, b'@'..=b'~') | (State::AfterReturn, b'\n') => State::Text,
            (_, b'\r') if text.last() != Some(&b'\n') => {
                text.push(b'\n');
                State::AfterReturn
            }
            _ if is_plain(&byte) => {
                text.push(byte);
                State::Text
            }
            _ => state,
        };
    }
}

/// Decodes a line, dropping control characters and the invisible or replacement characters that
/// editors and web pages add.
fn text(line: &[u8]) -> String {
    let characters = line.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    let characters = characters.map(|it| if it == '\u{a0}' { ' ' } else { it });
    let is_noise = |it: char| matches!(it, '\u{feff}' | '\u{fffd}' | '\u{200b}') || it.is_control();
    characters.filter(|it| *it == '\t' || !is_noise(*it)).collect()
}
