//! Expands the globs in the descriptions to files in the guest. Globs are needed because the kernel
//! source gives a file's name, but seldom its directory.

use std::collections::BTreeMap;

use abaci_process::Result;
use abaci_syzlang::{Content, Descriptions, Type};
use abaci_vm::{Call, Collect, DATA, Guest, Script, Store, Value};
use globset::GlobBuilder;

const MAX_PROBED: usize = 1500;
/// If no matching file is seen to reach the target, all are still used if there are at most this
/// many.
const MAX_UNCONFIRMED: usize = 8;
const AT_FDCWD: u64 = -100i64 as u64;
/// `O_NONBLOCK` and `O_NOCTTY`.
const OPEN_FLAGS: u64 = 0o4400;

/// Returns the guest's files for each glob in the descriptions. Also prepares the descriptions'
/// world in the guest.
pub fn find_files(
    descriptions: &Descriptions,
    guest: &mut Guest,
) -> Result<BTreeMap<String, Vec<String>>> {
    guest.prepare_world(&descriptions.world)?;
    let mut found = BTreeMap::new();
    let mut files = None;
    for ty in &descriptions.types {
        let Type::Bytes { content: Content::Glob(pattern), .. } = ty else { continue };
        if found.contains_key(pattern) {
            continue;
        }
        // Exclusion patterns follow `:-`. They are ignored, because probing drops those files
        // anyway.
        let wanted = pattern.split(":-").next().unwrap_or_default();
        let Ok(glob) = GlobBuilder::new(wanted).literal_separator(true).build() else { continue };
        if files.is_none() {
            files = Some(guest.files()?);
        }
        let glob = glob.compile_matcher();
        let matches = files.iter().flatten().filter(|file| glob.is_match(file)).take(MAX_PROBED);
        let (matches, mut reaching): (Vec<String>, _) = (matches.cloned().collect(), Vec::new());
        for file in matches.iter().filter(|_| matches.len() > 1) {
            match guest.run(&probe(descriptions, file), Collect::Blocks)? {
                Ok(traces) if traces.iter().all(|trace| trace.blocks.is_empty()) => {}
                Ok(_) => reaching.push(file.clone()),
                Err(_) => {
                    reaching.push(file.clone());
                    guest.restore()?;
                }
            }
        }
        let is_trusted = reaching.is_empty() && matches.len() <= MAX_UNCONFIRMED;
        found.insert(pattern.clone(), if is_trusted { matches } else { reaching });
    }
    guest.restore()?;
    Ok(found)
}

/// A script that opens, reads and writes `file`. Only the target is instrumented, so any coverage
/// means that the file belongs to the target.
fn probe(descriptions: &Descriptions, file: &str) -> Script {
    let call = |name: &str, arguments: &[Value]| {
        let number = *descriptions.constants.get(&format!("__NR_{name}"))?;
        let (name, arguments) = (name.into(), arguments.into());
        Some(Call { name, number, address: DATA, arguments, ..Call::default() })
    };
    let open = |mode: u64| {
        let open = call("openat", &[AT_FDCWD, DATA, mode | OPEN_FLAGS].map(Value::Constant))?;
        let path = Store::Bytes { address: DATA, bytes: format!("{file}\0").into() };
        Some(Call { stores: vec![path], result: Some(0), ..open })
    };
    let on_file = |name| call(name, &[Value::Slot(0), Value::Constant(DATA), Value::Constant(1)]);
    let calls = [open(0), on_file("read"), on_file("ioctl"), open(1), on_file("write")];
    Script { calls: calls.into_iter().flatten().collect(), world: descriptions.world.clone() }
}
