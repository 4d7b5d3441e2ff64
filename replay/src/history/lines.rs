//! Reading a history of any length, however an editor has saved it.

use std::{
    borrow::Cow,
    io::{self, Read},
    ops::ControlFlow,
};

use abaci_events::{Record, Unreadable};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rayon::prelude::*;

const BLOCK: u64 = 1 << 20;
/// NATS takes no message over 64 MB.
const LONGEST_LINE: usize = 96 << 20;

#[non_exhaustive]
pub struct Line<'a> {
    /// From 1.
    pub number: u64,
    pub text: Cow<'a, str>,
    pub record: Result<Record, Unreadable>,
}

/// Gives `each` every line that is not blank, until it has had enough.
pub fn read<B>(
    file: impl Read,
    mut each: impl FnMut(&Line<'_>) -> ControlFlow<B>,
) -> io::Result<Option<B>> {
    let mut file = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let (mut block, mut number, mut follows_return) = (Vec::new(), 1, false);
    loop {
        let scanned = block.len();
        let is_last = (&mut file).take(BLOCK).read_to_end(&mut block)? == 0;
        block.extend(is_last.then_some(b'\n'));
        let (mut lines, mut start) = (Vec::new(), 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', &block[scanned..]).map(|at| at + scanned) {
            let line = block[start..end].trim_ascii();
            lines.extend((!line.is_empty()).then_some((number, line)));
            number += u64::from(!(follows_return && end == start && block[end] == b'\n'));
            (start, follows_return) = (end + 1, block[end] == b'\r');
        }
        let decoded = lines.par_iter().map(|&(number, line)| {
            let text =
                str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
            Line { number, record: Record::from_line(&text), text }
        });
        for line in decoded.collect::<Vec<_>>() {
            if let ControlFlow::Break(reason) = each(&line) {
                return Ok(Some(reason));
            }
        }
        block.drain(..start);
        if is_last {
            return Ok(None);
        } else if block.len() > LONGEST_LINE {
            return Err(io::Error::other(format!(
                "line {number} is longer than {} MB",
                LONGEST_LINE >> 20
            )));
        }
    }
}
