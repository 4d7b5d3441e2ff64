//! Minimises the programs that ran before a crash to the few calls that the crash needs.

use abaci_process::Result;

use crate::{CORRUPT_DISK, Call, CallProperties, Part, Script, World, is_mount};

/// The most test runs for one crash. At this limit, the smallest result so far is returned.
const MAX_TRIES: u32 = 250;
/// How many of the tries right after the first crash ask whether it needs a corrupted image. A
/// caller that limits its time must still run these.
pub const TRIES_WITHOUT_CORRUPTION: u32 = 2;

/// Minimises `history` for as long as `crashes` holds. Returns `None` if even the whole history
/// does not crash.
pub fn reduce(
    history: &[Script],
    mut crashes: impl FnMut(&[Script]) -> Result<bool>,
) -> Result<Option<Vec<Script>>> {
    // All programs from one fuzzer have the same world.
    let mut world = history.last().map(|script| script.world.clone()).unwrap_or_default();
    let scripts = |programs: &[Vec<Call>], world: &World| -> Vec<Script> {
        programs.iter().map(|calls| Script { calls: calls.clone(), world: world.clone() }).collect()
    };
    let history: Vec<Vec<Call>> = history.iter().map(|script| script.calls.clone()).collect();
    let mut tries = 0;
    let mut programs_crash = |programs: &[Vec<Call>]| {
        tries += 1;
        Ok(tries <= MAX_TRIES && crashes(&scripts(programs, &world))?)
    };
    // Programs that mount are slow, and those of other file systems seldom matter.
    let related = with_same_mounts(&history);
    let mut found = crashing_suffix(&related, &mut programs_crash)?;
    if found.is_none() && related.len() < history.len() && programs_crash(&history)? {
        found = Some(history);
    }
    let Some(mut found) = found else { return Ok(None) };
    // Whether the crash needs a corrupted image is settled first, in case the time runs out.
    let mut intact = found.clone();
    intact.iter_mut().for_each(|calls| calls.retain(|call| call.system_call() != CORRUPT_DISK));
    for _ in 0..TRIES_WITHOUT_CORRUPTION {
        if intact != found && programs_crash(&intact)? {
            found.clone_from(&intact);
        }
    }
    let mut reduced = minimise(found, &mut programs_crash)?;
    // Races, repeats and injected faults that the crash does not need make a reproducer less
    // reliable.
    let mut plain = reduced.clone();
    plain.iter_mut().flatten().for_each(|call| call.properties = CallProperties::default());
    if plain != reduced && crashes(&scripts(&plain, &world))? {
        reduced = plain;
    }
    // The namespace is kept, so that a reproducer does not touch the real devices of its machine.
    // The unmounting is kept, so that a reproducer can be run again.
    let is_optional = |part: &Part| ![Part::Namespace, Part::MountReset].contains(part);
    for part in world.0.clone().into_iter().rev().filter(is_optional) {
        world.0.remove(&part);
        if !crashes(&scripts(&reduced, &world))? {
            world.0.insert(part);
        }
    }
    Ok(Some(scripts(&reduced, &world)))
}

/// The programs that mount a file system which the last one mounts, or all if that mounts none.
fn with_same_mounts(history: &[Vec<Call>]) -> Vec<Vec<Call>> {
    let mounts =
        Vec::from_iter(history.last().into_iter().flatten().filter(|it| is_mount(&it.name)));
    let is_related = |calls: &&Vec<Call>| {
        mounts.is_empty() || calls.iter().any(|call| mounts.iter().any(|it| it.name == call.name))
    };
    history.iter().filter(is_related).cloned().collect()
}

/// Minimises programs like [`reduce`], but for calls of any type, such as lines of a syz program.
pub fn reduce_programs<C: Clone>(
    history: &[Vec<C>],
    max_tries: u32,
    mut crashes: impl FnMut(&[Vec<C>]) -> Result<bool>,
) -> Result<Option<Vec<Vec<C>>>> {
    let mut tries = 0;
    let mut crashes = |scripts: &[Vec<C>]| {
        tries += 1;
        Ok(tries <= max_tries && crashes(scripts)?)
    };
    crashing_suffix(history, &mut crashes)?.map(|found| minimise(found, &mut crashes)).transpose()
}

/// Tries ever longer ends of `history`, because most crashes need only the last program.
fn crashing_suffix<C: Clone>(
    history: &[Vec<C>],
    crashes: &mut impl FnMut(&[Vec<C>]) -> Result<bool>,
) -> Result<Option<Vec<Vec<C>>>> {
    let mut length = 1;
    loop {
        let suffix = &history[history.len().saturating_sub(length)..];
        if crashes(suffix)? {
            return Ok(Some(suffix.to_vec()));
        } else if length >= history.len() {
            return Ok(None);
        }
        length *= 8;
    }
}

/// Removes whole programs, and then the calls of those that remain.
fn minimise<C: Clone>(
    programs: Vec<Vec<C>>,
    crashes: &mut impl FnMut(&[Vec<C>]) -> Result<bool>,
) -> Result<Vec<Vec<C>>> {
    let mut scripts = shrink(programs, crashes)?;
    for at in 0..scripts.len() {
        let with = |calls: &[C]| {
            let mut scripts = scripts.clone();
            scripts[at] = calls.to_vec();
            scripts
        };
        let calls = shrink(scripts[at].clone(), &mut |calls| crashes(&with(calls)))?;
        scripts[at] = calls;
    }
    Ok(scripts)
}

/// Removes ever smaller chunks of items, from the end, whenever `holds` is true for the remainder.
fn shrink<T: Clone>(
    mut items: Vec<T>,
    holds: &mut impl FnMut(&[T]) -> Result<bool>,
) -> Result<Vec<T>> {
    let mut run = (items.len() / 3).max(1);
    loop {
        let mut end = items.len();
        while end > 0 {
            let start = end.saturating_sub(run);
            let rest = [&items[..start], &items[end..]].concat();
            if !rest.is_empty() && holds(&rest)? {
                items = rest;
            }
            end = start;
        }
        if run == 1 {
            return Ok(items);
        }
        run = (run / 2).min(items.len() / 2).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(numbers: impl IntoIterator<Item = u64>) -> Script {
        Script {
            calls: numbers.into_iter().map(|number| Call { number, ..Call::default() }).collect(),
            world: World::default(),
        }
    }

    #[test]
    fn it_keeps_only_the_parts_of_the_world_that_are_needed() {
        let history = [Script { world: World::network(), ..script([1, 2]) }];
        let reduced = reduce(&history, |scripts| Ok(scripts[0].world.has(Part::Tap))).unwrap();
        assert_eq!(reduced.unwrap()[0].world, World([Part::Namespace, Part::Tap].into()));
    }

    #[test]
    fn a_needless_corruption_is_dropped_even_if_only_one_try_is_left() {
        let mut history = [script([1, 2]), script([3])];
        history[0].calls[0].name = CORRUPT_DISK.into();
        let mut tries = 0;
        let reduced = reduce(&history, |scripts| {
            tries += 1;
            Ok(tries <= 3 && scripts.len() == 2)
        });
        assert_eq!(reduced.unwrap(), Some(vec![script([2]), script([3])]));
    }

    #[test]
    fn programs_of_other_file_systems_are_not_run_if_the_crash_needs_none() {
        let mut history = Vec::from_iter((0..30).map(|at| script([at])));
        for (at, script) in history.iter_mut().enumerate() {
            script.calls[0].name = format!("syz_mount_disk${}", at % 3);
        }
        let reduced = reduce(&history, |scripts| {
            assert!(scripts.iter().all(|it| it.calls[0].number % 3 == 2));
            Ok(scripts.contains(&history[2]) && scripts.contains(&history[29]))
        });
        assert_eq!(reduced.unwrap(), Some(vec![history[2].clone(), history[29].clone()]));
    }

    #[test]
    fn it_keeps_just_the_calls_that_are_needed_even_from_an_early_program() {
        let history: Vec<Script> = (0..500).map(|at| script(at * 10..at * 10 + 10)).collect();
        let needs = |needed: [u64; 3]| {
            move |scripts: &[Script]| {
                let has = |it: &u64| {
                    scripts.iter().flat_map(|script| &script.calls).any(|call| call.number == *it)
                };
                Ok(needed.iter().all(has))
            }
        };
        let reduced = reduce(&history, needs([123, 4992, 4997])).unwrap();
        assert_eq!(reduced, Some(vec![script([123]), script([4992, 4997])]));
        assert_eq!(reduce(&history, needs([1, 2, 5000])).unwrap(), None);
    }
}
