//! Reads a history file of any length, line by line, in constant memory.

use std::{
    borrow::Cow,
    io::{self, Read},
    ops::{ControlFlow, Range},
};

use abaci_events::{Record, Unreadable};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rayon::prelude::*;

const BLOCK: u64 = 1 << 20;
/// NATS takes no message over 64 MB.
const MAX_LINE_BYTES: usize = 96 << 20;

pub struct Line<'a> {
    /// The first line is number 1.
    pub number: u64,
    pub text: Cow<'a, str>,
    pub record: Result<Record, Unreadable>,
}

/// Calls `each` for every line that is not blank, until it returns `Break`.
pub fn read<B>(
    file: impl Read,
    each: impl FnMut(&Line<'_>) -> ControlFlow<B>,
) -> io::Result<Option<B>> {
    read_with(file, Record::from_line, each)
}

/// Like [`read`], for a history that may be forged; see [`Record::from_line_strictly`].
pub fn read_strictly<B>(
    file: impl Read,
    each: impl FnMut(&Line<'_>) -> ControlFlow<B>,
) -> io::Result<Option<B>> {
    read_with(file, Record::from_line_strictly, each)
}

type Decoder = fn(&str) -> Result<Record, Unreadable>;

fn read_with<B>(
    file: impl Read,
    decoder: Decoder,
    mut each: impl FnMut(&Line<'_>) -> ControlFlow<B>,
) -> io::Result<Option<B>> {
    let file = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut blocks =
        Blocks { file, rest: Vec::new(), number: 1, follows_return: false, failure: None };
    let (mut ready, mut blank_bytes) = (Block::default(), 0);
    loop {
        let mut next = blocks.next();
        // Other cores decode the next block while this thread passes the previous block to `each`.
        let flow = rayon::in_place_scope(|scope| {
            if let Ok(Some(next)) = &mut next {
                scope.spawn(|_| next.decode(decoder));
            }
            ready.hand_over(&mut each)
        });
        if let ControlFlow::Break(reason) = flow {
            return Ok(Some(reason));
        }
        let Some(next) = next? else { return Ok(None) };
        blank_bytes = if next.lines.is_empty() { blank_bytes + next.bytes.len() } else { 0 };
        if blank_bytes > MAX_LINE_BYTES {
            let most = MAX_LINE_BYTES >> 20;
            return Err(io::Error::other(format!("it has more than {most} MB of blank lines")));
        }
        ready = next;
    }
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    /// The line number and the byte range of each line that is not blank.
    lines: Vec<(u64, Range<usize>)>,
    records: Vec<Result<Record, Unreadable>>,
}

impl Block {
    fn text(&self, place: &Range<usize>) -> Cow<'_, str> {
        let line = self.bytes[place.clone()].trim_ascii();
        str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed)
    }

    fn decode(&mut self, decoder: Decoder) {
        self.records = self.lines.par_iter().map(|it| decoder(&self.text(&it.1))).collect();
    }

    fn hand_over<B>(
        &mut self,
        mut each: impl FnMut(&Line<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let records = std::mem::take(&mut self.records);
        self.lines.iter().zip(records).try_for_each(|((number, place), record)| {
            each(&Line { number: *number, text: self.text(place), record })
        })
    }
}

struct Blocks<R> {
    file: R,
    /// The start of a line whose end has not been read.
    rest: Vec<u8>,
    number: u64,
    follows_return: bool,
    /// A read error. It is returned only after the lines that were read before it.
    failure: Option<io::Error>,
}

impl<R: Read> Blocks<R> {
    fn next(&mut self) -> io::Result<Option<Block>> {
        let (mut bytes, mut lines, mut start) = (std::mem::take(&mut self.rest), Vec::new(), 0);
        while start == 0 {
            self.failure.take().map_or(Ok(()), Err)?;
            let scanned = bytes.len();
            if scanned > MAX_LINE_BYTES {
                let (number, most) = (self.number, MAX_LINE_BYTES >> 20);
                return Err(io::Error::other(format!("line {number} is longer than {most} MB")));
            }
            bytes.reserve(BLOCK as usize);
            match (&mut self.file).take(BLOCK).read_to_end(&mut bytes) {
                Ok(0) if bytes.is_empty() => return Ok(None),
                Ok(0) => bytes.push(b'\n'),
                Ok(_) => {}
                Err(error) => self.failure = Some(error),
            }
            for end in memchr::memchr2_iter(b'\n', b'\r', &bytes[scanned..]).map(|at| at + scanned)
            {
                let is_blank = bytes[start..end].trim_ascii().is_empty();
                lines.extend((!is_blank).then_some((self.number, start..end)));
                self.number +=
                    u64::from(!(self.follows_return && end == start && bytes[end] == b'\n'));
                (start, self.follows_return) = (end + 1, bytes[end] == b'\r');
            }
        }
        self.rest = bytes.split_off(start);
        Ok(Some(Block { bytes, lines, records: Vec::new() }))
    }
}
