//! Finds a report's functions in the tree, and orders them by how likely each is to be at fault.

use std::collections::BTreeSet;

use abaci_csource::{Kind, source_name};
use abaci_process::Result;
use abaci_report::{Place, Report, is_helper};

use crate::{
    Hints,
    files::{Files, Found, directory},
};

/// How far down the fault's stack, and each other stack, functions are taken.
const DEPTH: usize = 8;
const DEPTH_OF_OTHERS: usize = 4;
/// Of a commit that changes more, only those functions count that the report has too.
const MOST_CHANGED: usize = 8;
/// Past this many files with a function of one name, only those near the rest of the stack are read.
const MOST_NAMESAKES: usize = 24;

/// What the first function of each stack weighs. Each further one has `DECAY` of the one before.
const FAULTS: f32 = 100.0;
const FREES: f32 = 70.0;
const TAKES_PART: f32 = 50.0;
const ALLOCATES: f32 = 45.0;
const DECAY: f32 = 0.55;
const CHANGED_BY_CAUSE: f32 = 40.0;
const CHANGED_BY_FIX: f32 = 200.0;
/// What is left to code that lies far from the fault, or in a header.
const DISTANT: f32 = 0.2;

pub(crate) struct Suspect {
    pub(crate) name: String,
    pub(crate) found: Found,
    pub(crate) roles: Vec<String>,
    pub(crate) is_distant: bool,
    weight: f32,
}

/// A function as a stack names it.
struct Lead<'r> {
    name: Option<&'r str>,
    place: Option<&'r Place>,
    /// The function before it in its stack, and the one after.
    callee: Option<&'r str>,
    caller: Option<&'r str>,
    role: &'static str,
    weight: f32,
}

fn stack<'r>(
    frames: Vec<(Option<&'r str>, Option<&'r Place>)>,
    roles: [&'static str; 2],
    top: f32,
) -> Vec<Lead<'r>> {
    let (mut leads, mut weight) = (Vec::new(), top);
    for (at, &(name, place)) in
        frames.iter().enumerate().filter(|(_, it)| !it.0.is_some_and(is_helper))
    {
        let beside = |at: Option<usize>| frames.get(at?)?.0.map(source_name);
        let (callee, caller, role) =
            (beside(at.checked_sub(1)), beside(Some(at + 1)), roles[usize::from(weight < top)]);
        leads.push(Lead { name, place, callee, caller, role, weight });
        // A header's code does what its caller tells it to.
        weight *= if place.is_some_and(|it| it.file.ends_with(".h")) { 1.0 } else { DECAY };
    }
    leads
}

fn leads(report: &Report) -> Vec<Lead<'_>> {
    let frames = report.stack.iter().take(DEPTH).flat_map(|frame| {
        let inlined = frame.inlined.iter().map(|it| (it.function.as_deref(), Some(&it.place)));
        inlined.chain([(Some(frame.function.as_str()), frame.place.as_ref())])
    });
    let mut leads =
        stack(frames.collect(), ["the crash is in it", "it leads to the crash"], FAULTS);
    // The check that failed may be in a function that was inlined, which no frame names.
    let site = report.clues.site.as_ref().map(|site| {
        stack(vec![(None, Some(site))], ["the check that failed is in it"; 2], FAULTS + 1.0)
    });
    leads.extend(site.into_iter().flatten());
    for (names, roles, top) in [
        (&report.freed, ["it frees the object", "it leads to the free"], FREES),
        (&report.allocated, ["it allocates the object", "it leads to the allocation"], ALLOCATES),
        (&report.clues.queued, ["it queues the object's work"; 2], ALLOCATES),
    ] {
        leads.extend(stack(
            names.iter().take(DEPTH_OF_OTHERS).map(|it| (Some(it.as_str()), None)).collect(),
            roles,
            top,
        ));
    }
    for party in report.clues.parties.iter().chain(&report.clues.owner) {
        leads.extend(stack(vec![(Some(party), None)], ["the report names it"; 2], TAKES_PART));
    }
    leads
}

fn nearness(a: &str, b: &str) -> usize {
    a.split('/').zip(b.split('/')).take_while(|(a, b)| a == b).count()
}

/// With the names that were not found.
pub(crate) fn rank(
    files: &Files<'_>,
    report: &Report,
    hints: &Hints,
) -> Result<(Vec<Suspect>, Vec<String>)> {
    let leads = leads(report);
    let mut candidates =
        Vec::from_iter(leads.iter().map(|lead| Vec::from_iter(placed(files, lead))));
    // Searching the tree is slow, so the files that are known are tried first.
    let known = candidates
        .iter()
        .flatten()
        .map(|it| &it.file.path)
        .chain(hints.cause.iter().chain(&hints.fix).map(|it| &it.0));
    let known = BTreeSet::from_iter(known.cloned());
    let defined = |lead: &Lead<'_>, paths: &mut dyn Iterator<Item = &String>| {
        let (files, name) =
            (Vec::from_iter(paths.filter_map(|it| files.get(it))), lead.name.map(source_name));
        Vec::from_iter(
            files
                .iter()
                .flat_map(|file| file.each(Kind::Function))
                .filter(|it| Some(&*it.item().name) == name),
        )
    };
    for (lead, found) in leads.iter().zip(&mut candidates).filter(|it| it.1.is_empty()) {
        *found = defined(lead, &mut known.iter());
    }
    for pathspec in ["*.c", "*.h"] {
        let open = Vec::from_iter(
            (0..leads.len()).filter(|at| candidates[*at].is_empty() && leads[*at].name.is_some()),
        );
        let names = Vec::from_iter(open.iter().filter_map(|at| Some(leads[*at].name?.to_owned())));
        let mut paths = files.source.defining(&names, pathspec)?;
        let sure = Vec::from_iter(
            paths.iter().filter(|it| it.len() == 1).flatten().chain(&known).cloned(),
        );
        for (at, paths) in open.into_iter().zip(&mut paths) {
            paths.sort_by_key(|path| {
                std::cmp::Reverse(sure.iter().map(|it| nearness(it, path)).max())
            });
            candidates[at] = defined(&leads[at], &mut paths.iter().take(MOST_NAMESAKES));
        }
    }

    let (mut suspects, mut missing) = (Vec::new(), Vec::new());
    for (at, lead) in leads.iter().enumerate() {
        match choose(&leads, &candidates, at) {
            Some(found) => add(&mut suspects, lead.name, found, lead.role, lead.weight),
            None => missing.extend(lead.name.map(str::to_owned).filter(|it| !missing.contains(it))),
        }
    }
    for (changed, role, weight) in [
        (&hints.cause, "the commit that brought the crash changed it", CHANGED_BY_CAUSE),
        (&hints.fix, "upstream's fix changes it", CHANGED_BY_FIX),
    ] {
        for (file, name) in changed {
            let file = files.get(file);
            let found = file
                .iter()
                .flat_map(|it| it.each(Kind::Function))
                .filter(|it| it.item().name == *name);
            let is_known = |found: &Found| suspects.iter().any(|it: &Suspect| it.found == *found);
            let best = found.max_by_key(|it| (is_known(it), it.text().len()));
            if let Some(found) = best.filter(|it| {
                changed.len() <= MOST_CHANGED || is_known(it) || weight == CHANGED_BY_FIX
            }) {
                add(&mut suspects, None, &found, role, weight);
            }
        }
    }
    Ok((ordered(suspects), missing))
}

fn placed(files: &Files<'_>, lead: &Lead<'_>) -> Option<Found> {
    let place = lead.place?;
    let file = files.get(&files.source.resolve(&place.file)?)?;
    let own = file
        .each(Kind::Function)
        .filter(|it| lead.name.is_none_or(|name| it.item().name == source_name(name)));
    // The log may be from a revision whose lines have since moved.
    let distance = |it: &Found| {
        let lines = &it.item().lines;
        lines.start().saturating_sub(place.line).max(place.line.saturating_sub(*lines.end()))
    };
    own.filter(|it| lead.name.is_some() || distance(it) == 0).min_by_key(distance)
}

/// Among static functions of one name, and twins under `#ifdef`, the one that fits its stack.
fn choose<'c>(leads: &[Lead<'_>], candidates: &'c [Vec<Found>], at: usize) -> Option<&'c Found> {
    let lead = &leads[at];
    let fit = |found: &&Found| {
        let others = candidates.iter().zip(leads).filter(|(_, other)| other.name != lead.name);
        let near = others.filter_map(|(others, _)| {
            others.iter().map(|it| nearness(&it.file.path, &found.file.path)).max()
        });
        let calls = lead.callee.is_some_and(|callee| found.mentions(callee));
        let is_called = found
            .file
            .each(Kind::Function)
            .any(|it| Some(&*it.item().name) == lead.caller && it.mentions(&found.item().name));
        (u8::from(calls) + u8::from(is_called), near.sum::<usize>(), found.text().len())
    };
    candidates[at].iter().max_by_key(fit)
}

fn add(suspects: &mut Vec<Suspect>, name: Option<&str>, found: &Found, role: &str, weight: f32) {
    let suspect = match suspects.iter().position(|it| it.found == *found) {
        Some(at) => &mut suspects[at],
        None => {
            let (name, found) = (name.unwrap_or(&found.item().name).to_owned(), found.clone());
            suspects.push_mut(Suspect {
                name,
                found,
                roles: Vec::new(),
                is_distant: false,
                weight: 0.0,
            })
        }
    };
    // A dispatcher is on every stack, so being on several adds little.
    let is_on_stack = !role.contains("change");
    suspect.weight = if is_on_stack { suspect.weight.max(weight) } else { suspect.weight + weight };
    if !suspect.roles.iter().any(|it| it == role) {
        suspect.roles.push(role.into());
    }
}

fn ordered(mut suspects: Vec<Suspect>) -> Vec<Suspect> {
    let is_code = |it: &&Suspect| {
        !it.found.file.path.starts_with("include/") && !it.found.file.path.contains("/include/")
    };
    let home =
        suspects.iter().filter(is_code).reduce(|a, b| if b.weight > a.weight { b } else { a });
    let home = home.map(|it| directory(&it.found.file.path).to_owned());
    for suspect in &mut suspects {
        let is_near = home.as_ref().is_none_or(|home| {
            nearness(home, directory(&suspect.found.file.path)) >= home.split('/').count().min(2)
        });
        suspect.is_distant = !is_near && !suspect.roles.iter().any(|it| it.contains("change"));
        suspect.weight *= if suspect.is_distant { DISTANT } else { 1.0 };
    }
    suspects.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    suspects
}
