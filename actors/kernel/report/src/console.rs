//! A log's bytes as lines of text, in constant memory, however the file was saved.
//!
//! It needs no decoder. A kernel prints ASCII, so the zero bytes of UTF-16 go out with a serial line's noise.

use std::io::{self, Read};

use regex::bytes::Regex;

const BLOCK: usize = 64 << 10;
/// A longer line is read in pieces.
const LONGEST_LINE: usize = 4096;
/// How much of what precedes a line is still at hand.
const LEAD_IN: usize = 4096;

/// Where in the bytes that are dropped or rewritten the last block ended.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Text,
    /// A carriage return has ended the line, so a line feed would end it twice.
    Returned,
    Escaped,
    /// In a terminal's control sequence, such as a colour.
    Control,
}

pub(crate) struct Console<'a> {
    source: Box<dyn Read + 'a>,
    raw: Vec<u8>,
    state: State,
    /// Clean text, which has been read up to `at`.
    text: Vec<u8>,
    at: usize,
    /// A character that the next block may complete.
    partial: Vec<u8>,
    has_ended: bool,
}

impl<'a> Console<'a> {
    pub(crate) fn new(source: impl Read + 'a) -> Self {
        let (source, raw, state) = (Box::new(source), vec![0; BLOCK], State::Text);
        Self { source, raw, state, text: Vec::new(), at: 0, partial: Vec::new(), has_ended: false }
    }

    /// Passes over the lines in which `wanted` finds nothing, without taking them apart.
    pub(crate) fn skip_to(&mut self, wanted: &Regex) -> io::Result<()> {
        loop {
            let unread = &self.text[self.at..];
            let found = wanted.find(unread).map(|it| it.start());
            let passed = &unread[..found.unwrap_or(unread.len())];
            let line = memchr::memrchr(b'\n', passed).map_or(0, |end| end + 1);
            self.at += line.max(passed.len().saturating_sub(LONGEST_LINE / 2));
            if found.is_some() || !self.fill()? {
                return Ok(());
            }
        }
    }

    pub(crate) fn line(&mut self) -> io::Result<Option<String>> {
        loop {
            let unread = &self.text[self.at..];
            let most = &unread[..unread.len().min(LONGEST_LINE)];
            let length = match memchr::memchr(b'\n', most) {
                Some(end) => end + 1,
                None if most.len() == LONGEST_LINE || self.has_ended => most.len(),
                None => {
                    self.fill()?;
                    continue;
                }
            };
            self.at += length;
            return Ok((length > 0).then(|| text(&most[..length])));
        }
    }

    /// The lines before the one that was read last, latest first.
    pub(crate) fn earlier(&self) -> impl Iterator<Item = String> {
        let read = &self.text[self.at.saturating_sub(LEAD_IN)..self.at];
        read.strip_suffix(b"\n").unwrap_or(read).rsplit(|byte| *byte == b'\n').skip(1).map(text)
    }

    /// Says whether there was more to read.
    fn fill(&mut self) -> io::Result<bool> {
        self.text.drain(..self.at.saturating_sub(LEAD_IN));
        self.at = self.at.min(LEAD_IN);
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
        // Bytes that are not UTF-8 are a serial line's noise, but for the start of a character.
        if str::from_utf8(&self.text[start..]).is_err() {
            for chunk in self.text.split_off(start).utf8_chunks() {
                self.text.extend_from_slice(chunk.valid().as_bytes());
                chunk.invalid().clone_into(&mut self.partial);
            }
        }
        Ok(!self.has_ended)
    }
}

/// Appends `raw` with Unix line ends, and without control characters and sequences.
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
            (_, 0x1b) => State::Escaped,
            (State::Escaped, b'[' | b'(') | (State::Control, b' '..=b'?') => State::Control,
            (State::Control, b'@'..=b'~') | (State::Returned, b'\n') => State::Text,
            (_, b'\r') if text.last() != Some(&b'\n') => {
                text.push(b'\n');
                State::Returned
            }
            _ if is_plain(&byte) => {
                text.push(byte);
                State::Text
            }
            _ => state,
        };
    }
}

/// Without what editors and web pages add, or make of noise.
fn text(line: &[u8]) -> String {
    let characters = line.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    let characters = characters.map(|it| if it == '\u{a0}' { ' ' } else { it });
    let is_noise = |it: char| matches!(it, '\u{feff}' | '\u{fffd}' | '\u{200b}') || it.is_control();
    characters.filter(|it| *it == '\t' || !is_noise(*it)).collect()
}
