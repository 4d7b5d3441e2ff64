//! The protocol between the host and the guest's executor, in little-endian 64-bit words.
//!
//! A request is its id, its kind, its length in words and a body. A reply is the id, its length in
//! bytes and a body.

use std::time::Duration;

use crate::{CallProperties, Part, Script, Store, Value};

/// What the executor records for each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collect {
    Nothing,
    Blocks,
    Comparisons,
    /// The covered blocks, and also [`Trace::output`].
    Results,
}

/// What one call did.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The call's errno, zero on success, or [`Trace::NOT_RUN`] if an earlier call killed the
    /// process.
    pub errno: u32,
    /// How long the call took, by the guest's clock.
    pub time: Duration,
    /// The time taken to close the files and reset the world. Only a script's last call has it.
    pub cleanup: Duration,
    /// The low 32 bits of the addresses of the instrumented blocks, in the order in which they ran.
    pub blocks: Vec<u32>,
    /// The blocks that softirqs and kernel workers ran during the call, unordered. They are
    /// recorded only with [`Collect::Blocks`]. A script's last call also gets the blocks of the
    /// cleanup.
    pub background: Vec<u32>,
    pub comparisons: Vec<Comparison>,
    /// A hash of the call's return value and of its memory after the call.
    pub output: u32,
}

impl Trace {
    pub const NOT_RUN: u32 = u32::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Comparison {
    /// The size of the operands in bytes.
    pub size: u8,
    /// Whether `left` is a constant in the kernel's source.
    pub is_constant: bool,
    pub left: u64,
    pub right: u64,
    /// The low 32 bits of the address of the comparison in the kernel.
    pub site: u32,
}

/// The protocol version. Increase it when the host can no longer talk to executors in older images.
pub const PROTOCOL: u32 = 5;

pub(crate) enum Request<'a> {
    Ping,
    /// Run scripts. The number is how many the guest has run since it was restored.
    Run(&'a [(&'a Script, Collect)], usize),
    /// Run `/reproducer` until it exits.
    Spawn,
    /// List the files under `/dev`, `/proc` and `/sys`.
    List,
    /// Append to a file.
    Put(&'a str, &'a [u8]),
    /// Return the lines of `/proc/kallsyms` that belong to modules.
    ModuleSymbols,
    /// Read as much of a file as fits in a reply.
    Get(&'a str),
    Remove(&'a str),
}

const ZERO: u64 = 0;
const INTEGER: u64 = 1;
const BYTES: u64 = 2;
const CALL: u64 = 3;
const LOAD: u64 = 4;
const BEGIN: u64 = 5;
const END: u64 = 6;
/// A value in a reply's errno field that marks the blocks after it as [`Trace::background`].
pub(crate) const IN_BACKGROUND: u32 = u32::MAX - 1;

/// While a script runs, its task's name is this prefix followed by the script's index in the batch,
/// a dot, and the script's number since the last restore, modulo [`SCRIPT_NUMBERS`].
const TASK_NAME: &str = "script.";
/// A task's name has room for five more digits.
pub(crate) const SCRIPT_NUMBERS: usize = 100_000;

impl Request<'_> {
    pub(crate) fn encode(&self, id: u64) -> Vec<u8> {
        let mut words = vec![id, 0, 0];
        words[1] = match self {
            Self::Ping => 0,
            Self::Spawn => 1,
            Self::Run(scripts, earlier) => {
                for (at, (script, collect)) in scripts.iter().enumerate() {
                    words.extend([BEGIN, *collect as u64]);
                    let number = (earlier + at) % SCRIPT_NUMBERS;
                    words.extend(padded(&format!("{TASK_NAME}{at}.{number}"), 2));
                    operations(at as u64, script, &mut words);
                }
                2
            }
            Self::List => 3,
            Self::Put(path, bytes) => {
                words.push(bytes.len() as u64);
                words.extend(padded(path, 32).chain(bytes.chunks(8).map(little_endian)));
                4
            }
            Self::ModuleSymbols => 5,
            Self::Get(path) => {
                words.extend(padded(path, 32));
                6
            }
            Self::Remove(path) => {
                words.extend(padded(path, 32));
                7
            }
        };
        words[2] = words.len() as u64 - 3;
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }
}

fn padded(text: &str, words: usize) -> impl Iterator<Item = u64> {
    text.as_bytes().chunks(8).map(little_endian).chain(std::iter::repeat(0)).take(words)
}

fn operations(position: u64, script: &Script, words: &mut Vec<u64>) {
    let operand = |value: &Value| match value {
        Value::Constant(constant) => [0, *constant],
        Value::Slot(slot) => [1, u64::from(*slot)],
    };
    words.extend([script.world.bits(&Part::SETUP), script.captures().into()]);
    for (index, call) in (position << 16..).zip(&script.calls) {
        if call.size > 0 {
            words.extend([ZERO, call.address, call.size]);
        }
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
        let CallProperties { races, repeats, fail_nth, delay_us } = call.properties;
        let may_sleep = call.name.starts_with("nanosleep");
        words.push(index | u64::from(repeats) << 32);
        let flags = u64::from(races) | u64::from(may_sleep) << 8 | u64::from(delay_us) << 16;
        words.push(u64::from(fail_nth) | flags << 32);
        for load in &call.loads {
            words.extend([LOAD, load.address, u64::from(load.size), u64::from(load.slot)]);
        }
    }
    words.extend([END, script.changes_maps().into(), script.world.bits(&Part::RESETS)]);
}

/// The index of the script whose task the crash report in `log` names.
pub(crate) fn crashed_script(log: &[u8]) -> Option<usize> {
    let log = String::from_utf8_lossy(log);
    let mut report = log.lines().skip_while(|line| !abaci_report::starts_report(line));
    let (_, rest) = report.find_map(|line| line.split_once(TASK_NAME))?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The number of the script whose task `text` names first.
pub(crate) fn script_number(text: &str) -> Option<usize> {
    let (_, rest) = text.split_once(TASK_NAME)?;
    rest.split(|c: char| !c.is_ascii_digit()).nth(1)?.parse().ok()
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

/// Takes the body of the reply to request `id` out of `received`, once all of it has come.
pub(crate) fn take_reply(received: &mut Vec<u8>, id: u64) -> Option<Vec<u8>> {
    // A guest that died in the middle of an earlier reply leaves stale bytes before this reply.
    let start = received.windows(8).position(|word| word == id.to_le_bytes())? + 16;
    let length = little_endian(received.get(start - 8..start)?) as usize;
    let body = received.get(start..start.checked_add(length)?)?.to_vec();
    received.clear();
    Some(body)
}

/// Decodes a reply into a trace for each call of each script. The reply can be garbage if the
/// guest's memory is corrupted. Calls that it does not cover are marked as not run.
pub(crate) fn traces(mut body: &[u8], scripts: &[(&Script, Collect)]) -> Vec<Vec<Trace>> {
    let not_run = Trace { errno: Trace::NOT_RUN, ..Trace::default() };
    let mut traces: Vec<_> =
        scripts.iter().map(|(script, _)| vec![not_run.clone(); script.calls.len()]).collect();
    while let Some((head, rest)) = body.split_at_checked(16)
        && let Some((entries, rest)) = rest.split_at_checked(little_endian(&head[12..]) as usize)
        && let [call, script] = [&head[..2], &head[2..4]].map(|it| little_endian(it) as usize)
        && let Some(trace) = traces.get_mut(script).and_then(|traces| traces.get_mut(call))
    {
        body = rest;
        let errno = little_endian(&head[4..8]) as u32;
        let blocks = entries.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        if errno == IN_BACKGROUND {
            trace.background.extend(blocks);
            trace.cleanup += Duration::from_micros(little_endian(&head[8..12]));
            continue;
        }
        trace.errno = errno;
        trace.time = Duration::from_micros(little_endian(&head[8..12]));
        if scripts[script].1 == Collect::Comparisons {
            trace.comparisons.extend(entries.chunks_exact(28).map(|entry| Comparison {
                size: 1 << (entry[0] >> 1 & 3),
                is_constant: entry[0] & 1 == 1,
                left: little_endian(&entry[8..16]),
                right: little_endian(&entry[16..24]),
                site: little_endian(&entry[24..]) as u32,
            }));
        } else {
            trace.blocks.extend(blocks);
        }
        if scripts[script].1 == Collect::Results {
            trace.output = trace.blocks.pop().unwrap_or_default();
        }
    }
    traces
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Call;

    #[test]
    fn a_reply_is_found_after_stale_bytes_and_only_when_complete() {
        let id = 0x1122_3344_5566_7788u64;
        let body =
            [0x10001u32, 2, 70, 8, 0xaa, 0xbb, 0, 0, 0, u32::MAX].map(u32::to_le_bytes).concat();
        let mut received =
            [&b"debris"[..], &id.to_le_bytes(), &40u64.to_le_bytes(), &body[..39]].concat();
        assert_eq!(take_reply(&mut received, id), None);
        received.push(body[39]);
        let script = Script { calls: vec![Call::default(); 2], ..Script::default() };
        let body = take_reply(&mut received, id).unwrap();
        let traces = traces(&body, &[(&script, Collect::Blocks); 2]);
        assert_eq!((traces[1][1].errno, &traces[1][1].blocks[..]), (2, &[0xaa, 0xbb][..]));
        assert_eq!(traces[1][1].time, Duration::from_micros(70));
        assert_eq!(traces[0][0].errno, Trace::NOT_RUN);
    }

    #[test]
    fn only_a_crash_report_identifies_the_crashed_script() {
        let log = b"script.3 uses an old call\nkernel BUG at a.c:1!\nCPU: 0 Comm: script.12 Not\n";
        assert_eq!((crashed_script(log), crashed_script(&log[..30])), (Some(12), None));
    }
}
