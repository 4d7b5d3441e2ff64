//! What the host and `executor.c` say to each other, in little-endian 64-bit words.
//!
//! A request is its id, its kind, its length in words and a body. A reply is the id, its length in
//! bytes and a body.

use crate::{Script, Store, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collect {
    Nothing,
    Blocks,
    Comparisons,
}

/// What one call did.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub errno: u32,
    /// The low halves of the addresses of the instrumented blocks, in the order that they ran.
    pub blocks: Vec<u32>,
    pub comparisons: Vec<Comparison>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Comparison {
    /// In bytes.
    pub size: u8,
    /// Whether `left` is a constant in the kernel's source.
    pub is_constant: bool,
    pub left: u64,
    pub right: u64,
    /// The low half of its address.
    pub site: u32,
}

pub(crate) enum Request<'a> {
    Ping,
    Run(&'a Script, Collect),
    /// Run `/reproducer` until it exits.
    Spawn,
    /// Name the files under `/dev`, `/proc` and `/sys`.
    List,
}

const ZERO: u64 = 0;
const INTEGER: u64 = 1;
const BYTES: u64 = 2;
const CALL: u64 = 3;
const LOAD: u64 = 4;

impl Request<'_> {
    pub(crate) fn encode(&self, id: u64) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Ping => (0, Vec::new()),
            Self::Spawn => (1, Vec::new()),
            Self::Run(script, Collect::Nothing) => (2, operations(script)),
            Self::Run(script, Collect::Blocks) => (3, operations(script)),
            Self::Run(script, Collect::Comparisons) => (4, operations(script)),
            Self::List => (5, Vec::new()),
        };
        [id, kind, body.len() as u64].into_iter().chain(body).flat_map(u64::to_le_bytes).collect()
    }
}

fn operations(script: &Script) -> Vec<u64> {
    let operand = |value: &Value| match value {
        Value::Constant(constant) => [0, *constant],
        Value::Slot(slot) => [1, u64::from(*slot)],
    };
    let mut words = Vec::new();
    for call in &script.calls {
        words.extend([ZERO, call.address, call.size]);
        for store in &call.stores {
            match store {
                Store::Integer { address, size, value } => {
                    words.extend([INTEGER, *address, u64::from(*size)]);
                    words.extend(operand(value));
                }
                Store::Bytes { address, bytes } => {
                    words.extend([BYTES, *address, bytes.len() as u64]);
                    words.extend(bytes.chunks(8).map(little_endian));
                }
            }
        }
        words.extend([CALL, call.number, call.result.map_or(u64::MAX, u64::from)]);
        words.extend((0..6).flat_map(|at| call.arguments.get(at).map_or([0, 0], operand)));
        for load in &call.loads {
            words.extend([LOAD, load.address, u64::from(load.size), u64::from(load.slot)]);
        }
    }
    words
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

/// Takes the body of the reply to request `id` out of `received`, once all of it has come.
pub(crate) fn take_reply(received: &mut Vec<u8>, id: u64) -> Option<Vec<u8>> {
    // A guest that died in the middle of an earlier reply leaves bytes before this one.
    let start = received.windows(8).position(|word| word == id.to_le_bytes())? + 16;
    let length = little_endian(received.get(start - 8..start)?) as usize;
    let body = received.get(start..start.checked_add(length)?)?.to_vec();
    received.clear();
    Some(body)
}

/// The guest's memory may be corrupt, so a body that makes no sense gives fewer traces.
pub(crate) fn traces(mut body: &[u8], collect: Collect) -> Vec<Trace> {
    let mut traces = Vec::new();
    while let Some((head, rest)) = body.split_at_checked(8)
        && let Some((entries, rest)) = rest.split_at_checked(little_endian(&head[4..]) as usize)
    {
        let mut trace = Trace { errno: little_endian(&head[..4]) as u32, ..Trace::default() };
        if collect == Collect::Comparisons {
            trace.comparisons.extend(entries.chunks_exact(28).map(|entry| Comparison {
                size: 1 << (entry[0] >> 1 & 3),
                is_constant: entry[0] & 1 == 1,
                left: little_endian(&entry[8..16]),
                right: little_endian(&entry[16..24]),
                site: little_endian(&entry[24..]) as u32,
            }));
        } else {
            trace.blocks.extend(entries.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        }
        traces.push(trace);
        body = rest;
    }
    traces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_found_after_debris_and_only_when_whole() {
        let id = 0x1122_3344_5566_7788u64;
        let body = [2u32, 8, 0xaa, 0xbb, 0, u32::MAX].map(u32::to_le_bytes).concat();
        let mut received =
            [&b"debris"[..], &id.to_le_bytes(), &24u64.to_le_bytes(), &body[..23]].concat();
        assert_eq!(take_reply(&mut received, id), None);
        received.push(body[23]);
        let traces = traces(&take_reply(&mut received, id).unwrap(), Collect::Blocks);
        assert_eq!(
            (traces.len(), traces[0].errno, &traces[0].blocks[..]),
            (1, 2, &[0xaa, 0xbb][..])
        );
    }
}
