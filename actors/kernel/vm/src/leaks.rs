//! Asks kmemleak which memory a guest's kernel has leaked.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use abaci_process::Result;

use crate::{Guest, GuestFailure};

const CONTROL: &str = "/sys/kernel/debug/kmemleak";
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

impl Guest {
    /// The memory that has leaked since boot. It is `None` unless [`crate::Machine::finds_leaks`]
    /// is set and the kernel has kmemleak.
    pub fn leaks(&mut self) -> Result<std::result::Result<Option<Vec<Leak>>, GuestFailure>> {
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
        Ok(Ok(text.map(|text| parse(&String::from_utf8_lossy(&text)))))
    }
}

fn parse(text: &str) -> Vec<Leak> {
    let mut leaks: BTreeMap<Vec<String>, (u32, u64)> = BTreeMap::new();
    for entry in text.split("unreferenced object ").skip(1) {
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
}
