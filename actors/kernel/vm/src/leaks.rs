//! Asks kmemleak which memory a guest's kernel has leaked.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use abaci_messages::message;
use abaci_process::{Error, Result};
use abaci_report::Report;

use crate::{
    Guest, GuestFailure, LeakScans,
    protocol::{SCRIPT_NUMBERS, script_number},
};

const CONTROL: &str = "/sys/kernel/debug/kmemleak";
const ENTRY_START: &str = "unreferenced object ";
/// kmemleak reports no object that is younger than five seconds.
const MIN_OBJECT_AGE: Duration = Duration::from_millis(5200);

/// The leaked objects that have the same allocation stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leak {
    /// The allocation stack, innermost first, without the allocator's own functions.
    pub stack: Vec<String>,
    pub objects: u32,
    pub bytes: u64,
}

/// kmemleak's report of one object, for a guest in which leaks count as crashes.
pub struct LeakReport {
    pub report: Report,
    pub log: Vec<u8>,
    /// How many scripts ran after the one that allocated the object, if a script did.
    pub later_scripts: Option<usize>,
}

type Scanned<T> = Result<std::result::Result<T, GuestFailure>>;

impl Guest {
    /// kmemleak's list of leaked objects. It is `None` if kmemleak is absent or off.
    fn scan(&mut self) -> Scanned<Option<String>> {
        let aged = Instant::now() + MIN_OBJECT_AGE;
        // kmemleak reports an object only after two scans have seen the same content in it.
        if !self.put(CONTROL, b"scan")? {
            return Ok(Ok(None));
        } else if let Some(failure) =
            self.wait_for_crash(aged.saturating_duration_since(Instant::now()))?
        {
            return Ok(Err(failure));
        }
        let text = self.put(CONTROL, b"scan")?.then(|| self.get(CONTROL)).transpose()?;
        Ok(Ok(text.map(|text| String::from_utf8_lossy(&text).into())))
    }

    /// The memory that has leaked since boot. It is `None` if kmemleak is absent or off.
    pub fn leaks(&mut self) -> Scanned<Option<Vec<Leak>>> {
        Ok(self.scan()?.map(|text| text.as_deref().map(parse)))
    }

    /// Whether leaks count as crashes in this guest.
    pub fn reports_leaks(&self) -> bool {
        self.machine().leak_scans == LeakScans::AfterPrograms
    }

    /// If leaks count as crashes, makes kmemleak ignore what has leaked so far. Fails if kmemleak
    /// does not work, because every later scan would wrongly look clean.
    pub(crate) fn forget_leaks(&mut self) -> Result<()> {
        if !self.reports_leaks()
            || matches!(self.scan()?, Ok(Some(_))) && self.put(CONTROL, b"clear")?
        {
            return Ok(());
        }
        Err(Error::new(message!(vm_kmemleak_is_off), message!(vm_kmemleak_is_off_cure)))
    }

    /// Scans for leaks, and returns one report for each title. A guest in which kmemleak has
    /// stopped counts as hung.
    pub fn leak_reports(&mut self) -> Scanned<Vec<LeakReport>> {
        Ok(match self.scan()? {
            Ok(Some(text)) => Ok(reports(&text, self.scripts_run)),
            Ok(None) => Err(GuestFailure::Hung { log: Vec::new() }),
            Err(failure) => Err(failure),
        })
    }

    /// Scans for leaks, and returns the expected one, or else the first.
    pub fn leak_as_failure(&mut self) -> Result<Option<GuestFailure>> {
        let leaks = match self.leak_reports()? {
            Ok(leaks) => leaks.into_iter(),
            Err(failure) => return Ok(Some(failure)),
        };
        let leak = leaks.min_by_key(|it| Some(&it.report.title) != self.expected_leak.as_ref());
        // The time of the scan is left out, since it says nothing of how long the programs need.
        let after = Duration::ZERO;
        Ok(leak.map(|it| GuestFailure::Crashed { report: it.report.into(), log: it.log, after }))
    }
}

fn reports(text: &str, scripts_run: usize) -> Vec<LeakReport> {
    let mut by_title = BTreeMap::new();
    for entry in text.split(ENTRY_START).skip(1) {
        let log = [ENTRY_START, entry].concat().into_bytes();
        let Some(report) = abaci_report::parse(&log) else { continue };
        let later_scripts = script_number(entry)
            .and_then(|number| scripts_run.checked_sub(number + 1))
            .map(|later| later % SCRIPT_NUMBERS);
        by_title.entry(report.title.clone()).or_insert(LeakReport { report, log, later_scripts });
    }
    by_title.into_values().collect()
}

fn parse(text: &str) -> Vec<Leak> {
    let mut leaks: BTreeMap<Vec<String>, (u32, u64)> = BTreeMap::new();
    for entry in text.split(ENTRY_START).skip(1) {
        let size = entry.split_once("(size ").and_then(|it| it.1.split(')').next()?.parse().ok());
        let frames = entry.lines().skip_while(|line| !line.trim_start().starts_with("backtrace"));
        let names = frames.filter_map(|line| line.split_once("+0x")?.0.split_whitespace().last());
        let names = names.filter_map(|name| name.split('.').next());
        let stack = names.skip_while(|name| abaci_report::is_helper(name)).map(str::to_owned);
        let (objects, bytes) = leaks.entry(stack.collect()).or_default();
        (*objects, *bytes) = (*objects + 1, *bytes + size.unwrap_or(0));
    }
    leaks.into_iter().map(|(stack, (objects, bytes))| Leak { stack, objects, bytes }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaks_are_grouped_by_allocation_stack_in_old_and_new_formats() {
        let text = "unreferenced object 0xffff888001 (size 64):\n  comm \"init\", pid 9\n  backtrace:\n    \
                    [<(____ptrval____)>] kmalloc_trace+0x1/0x9\n    [<00000000aa>] dev_make.isra.0+0x2/0x9\n\
                    unreferenced object 0xffff888002 (size 32):\n  backtrace (crc 1f):\n    \
                    __kmalloc+0x1/0x9\n    dev_make+0x2/0x9 [dev]\n";
        assert_eq!(parse(text), [Leak { stack: vec!["dev_make".into()], objects: 2, bytes: 96 }]);
    }

    #[test]
    fn each_leaking_function_gets_one_report_that_names_its_script() {
        let entry = |task: &str, function: &str| {
            format!(
                "unreferenced object 0xffff888001 (size 64):\n  comm \"{task}\", pid 9\n  backtrace:\n    \
                 [<00000000aa>] {function}+0x2/0x9\n"
            )
        };
        let text =
            entry("script.3.40", "one") + &entry("script.4.41", "one") + &entry("kworker", "two");
        let found = reports(&text, 50).into_iter().map(|it| (it.report.title, it.later_scripts));
        let expected =
            [("memory leak in one".into(), Some(9)), ("memory leak in two".into(), None)];
        assert_eq!(Vec::from_iter(found), expected);
    }
}
