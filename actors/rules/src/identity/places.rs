//! Judges by where the fault happened and what kind it is.

use abaci_events::{
    Damage::{self, *},
    Judgement,
    Likeness::*,
    Place,
};

use super::{
    Pair, Side, judged,
    objects::{Victim, victim},
    path::{Agreement, is_entry},
};

/// In bytes of machine code. A function this small seldom holds two defects.
const SMALL_FUNCTION: u32 = 512;
/// A function has at most one line for this many bytes of its machine code.
const BYTES_PER_LINE: u32 = 4;
/// Two statements so alike that they fail at one column stand within this many lines.
const ALIKE_LINES: u32 = 20;

/// Whether one defect can be reported in both ways.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kinship {
    No,
    Possible,
    Usual,
}

pub(super) fn by_place(pair: &Pair<'_>) -> Judgement {
    let (a, b) = (pair.a.report, pair.b.report);
    let is_cut_off = a.corrupted || b.corrupted;
    // A panic's own words say more than its stack, which a call that never returns can falsify.
    let is_one_panic = a.title == b.title && a.title == a.kind && a.clues.damage == Assertion;
    if is_one_panic || !pair.both(|it| it.fault.top().is_some() && it.clues.damage != Unknown) {
        return match (a.title == b.title, is_cut_off && a.kind == b.kind) {
            (_, true) => {
                judged(Unsure, format!("both are \"{}\", but a report is cut off", a.kind))
            }
            (true, _) => judged(Same, "they have one title, and nothing else tells them apart"),
            _ => judged(Different, "their titles differ, and they have no stacks to compare"),
        };
    }
    let judgement = if pair.has_one_top() { in_one_function(pair) } else { in_two_functions(pair) };
    let lacks_free = |it: &Side<'_>| {
        it.report.corrupted && it.clues.damage == UseAfterFree && it.report.freed.is_empty()
    };
    match judgement.verdict == Same && (lacks_free(&pair.a) || lacks_free(&pair.b)) {
        true => {
            judged(Unsure, format!("{}, but a report is cut off before the free", judgement.reason))
        }
        false => judgement,
    }
}

fn in_one_function(pair: &Pair<'_>) -> Judgement {
    let (Pair { a, b, .. }, function) = (pair, pair.a.function());
    let is_sampled = pair.both(|it| matches!(it.clues.damage, Lockup | StackOverflow));
    let spots = a.spot().zip(b.spot()).filter(|_| pair.is_one_build && !is_sampled);
    let is_one_instruction = spots.is_some_and(|(a, b)| a == b);
    let kinship = match is_one_instruction {
        true if pair.both(|it| is_memory(it.clues.damage)) => Kinship::Usual,
        true => kinship(pair).max(Kinship::Possible),
        false => kinship(pair),
    };
    let kinds = format!("\"{}\" and \"{}\"", a.report.kind, b.report.kind);
    if kinship == Kinship::No {
        return judged(
            Different,
            format!("both are in {function}, but {kinds} have no common cause"),
        );
    }
    match victim(pair) {
        Victim::Two(which) => {
            return judged(Different, format!("both are in {function}, but concern {which}"));
        }
        Victim::One(which) => {
            return judged(Same, format!("both are in {function}, and concern {which}"));
        }
        Victim::Unknown => {}
    }
    let sites = pair.known(|it| it.site.as_ref());
    if let Some(judgement) = sites.and_then(|(own, other)| by_site(pair, own, other)) {
        return judgement;
    }
    let is_one_member = pair.known(|it| it.member).map(|(own, other)| own == other);
    if spots.is_some() && !is_one_instruction && sites.is_none() {
        let is_akin = is_one_member == Some(true) || a.clues.damage != b.clues.damage;
        let reason = format!("they are at two instructions of {function}, in one build");
        return judged(if is_akin { Unsure } else { Different }, reason);
    } else if is_one_instruction && is_one_member == Some(false) {
        return judged(Unsure, format!("one instruction of {function} faults at two addresses"));
    }
    if kinship == Kinship::Possible {
        return judged(
            Unsure,
            format!("both are in {function}, and {kinds} may or may not have one cause"),
        );
    }
    match a.fault.agreement(&b.fault, !pair.is_one_build) {
        Agreement::Top if !is_sampled => judged(
            Unsure,
            format!(
                "one is in {} and the other in {}, so the fault may be each caller's",
                a.fault, b.fault
            ),
        ),
        _ if a.report.kind == b.report.kind => {
            judged(Same, format!("both are \"{}\" in {}", a.report.kind, a.fault))
        }
        _ => judged(Same, format!("both are in {}, and {kinds} are guises of one fault", a.fault)),
    }
}

pub(super) fn file_name(place: &Place) -> &str {
    place.file.rsplit('/').next().unwrap_or_default()
}

fn is_one_site(a: &Place, b: &Place) -> bool {
    (file_name(a), a.line, a.column) == (file_name(b), b.line, b.column)
}

/// Gives nothing if the two may be one check.
fn by_site(pair: &Pair<'_>, own: &Place, other: &Place) -> Option<Judgement> {
    let spots = pair.a.spot().zip(pair.b.spot());
    // If the code is the same, the lines above it have changed; but UBSAN's checks may share a call.
    if is_one_site(own, other) || own.column.is_none() && spots.is_some_and(|(a, b)| a == b) {
        return None;
    }
    let sites =
        format!("the checks at {}:{} and {}:{}", own.file, own.line, other.file, other.line);
    let words_differ =
        pair.known(|it| it.message.as_ref()).is_some_and(|(own, other)| own != other);
    if pair.is_one_build || words_differ {
        return Some(judged(Different, format!("they are {sites}")));
    }
    // Checks that are too far apart for one function are in two versions of its file.
    let span = spots.map_or(SMALL_FUNCTION, |(a, b)| a.size.min(b.size)) / BYTES_PER_LINE;
    let span = if own.column.is_some() && own.column == other.column {
        span.min(ALIKE_LINES)
    } else {
        span
    };
    let has_moved = file_name(own) == file_name(other) && own.line.abs_diff(other.line) > span;
    let has_one_message = pair.both(|it| it.clues.message.is_some());
    (!has_moved && !has_one_message)
        .then(|| judged(Unsure, format!("{sites} may be one that has moved")))
}

fn in_two_functions(pair: &Pair<'_>) -> Judgement {
    let Pair { a, b, .. } = pair;
    let functions = format!("they are in {} and in {}", a.function(), b.function());
    let (kinship, victim) = (kinship(pair), victim(pair));
    let sites = pair.known(|it| it.site.as_ref());
    let is_one_site = sites.is_some_and(|(own, other)| is_one_site(own, other));
    if kinship == Kinship::No || matches!(victim, Victim::Two(_)) {
        return judged(Different, functions);
    }
    let is_nested = pair.both(|it| !it.fault.top().is_some_and(is_entry))
        && a.fault.agreement(&b.fault, true) == Agreement::Whole;
    if is_nested && pair.both(|it| it.clues.damage == Lockup) {
        return judged(Same, format!("{functions}, one of which spins calling the other"));
    }
    if is_nested && !pair.is_one_build && (sites.is_none() || is_one_site) {
        let members = pair.known(|it| it.member);
        // KASAN gives an address only to its granule of eight bytes.
        let is_one_member = members.map(|(own, other)| own / 8 == other / 8);
        let is_alike = is_one_member.unwrap_or(a.report.kind == b.report.kind)
            || matches!(victim, Victim::One(_));
        let verdict = if is_alike && kinship == Kinship::Usual { Same } else { Unsure };
        return judged(
            verdict,
            format!("{functions}, one of which calls the other or has it inlined"),
        );
    }
    match victim {
        // A frame has few variables, and both callers were handed this one.
        Victim::One(which) if pair.both(|it| it.clues.owner.is_some()) => {
            judged(Same, format!("{functions}, but both concern {which}"))
        }
        Victim::One(which) => judged(Unsure, format!("{functions}, but both concern {which}")),
        _ if is_one_site => judged(Unsure, format!("{functions}, which have one check inlined")),
        _ if pair.both(|it| it.clues.damage == Lockup && it.fault.0.len() > 2)
            && a.fault.0[1] == b.fault.0[1] =>
        {
            judged(
                Unsure,
                format!("{functions}, both of which {} may be calling for ever", a.fault.0[1]),
            )
        }
        _ => judged(Different, functions),
    }
}

fn is_memory(damage: Damage) -> bool {
    matches!(
        damage,
        UseAfterFree
            | BadFree
            | OutOfBounds
            | Corruption
            | WildAccess
            | NullDereference
            | Uninitialised
    )
}

fn kinship(pair: &Pair<'_>) -> Kinship {
    let usual_if = |holds| if holds { Kinship::Usual } else { Kinship::Possible };
    let both_say =
        |words: &[&str]| pair.both(|it| words.iter().any(|word| it.report.kind.contains(word)));
    let is_small =
        [&pair.a, &pair.b].iter().any(|it| it.spot().is_some_and(|it| it.size <= SMALL_FUNCTION));
    let one_way = |own: Damage, other: Damage| match (own, other) {
        _ if pair.a.report.kind == pair.b.report.kind && own == other => Kinship::Usual,
        (Arithmetic, Arithmetic) if both_say(&["divi"]) => Kinship::Usual,
        (Arithmetic, Arithmetic)
            if pair.a.report.kind.ends_with("behaviour")
                || pair.b.report.kind.ends_with("behaviour") =>
        {
            Kinship::Possible
        }
        (Arithmetic, _) | (_, Arithmetic) => Kinship::No,
        (WrongContext, WrongContext) => usual_if(both_say(&["sleeping", "scheduling"])),
        (Locking, Locking) | (Assertion, Assertion) => Kinship::Possible,
        _ if own == other => Kinship::Usual,
        // KASAN would have named the first bad access the same way both times.
        _ if is_memory(own) && is_memory(other) => usual_if(!pair.both(|it| it.clues.has_kasan)),
        (Assertion, UseAfterFree | BadFree) if !pair.is_one_build => usual_if(is_small),
        (Assertion, _) if is_memory(other) && !pair.is_one_build => Kinship::Possible,
        (Race | Locking | StackOverflow, _) if is_memory(other) => Kinship::Possible,
        (Locking, Hang | Lockup | WrongContext) | (Hang, Lockup) => Kinship::Possible,
        _ => Kinship::No,
    };
    let (own, other) = (pair.a.clues.damage, pair.b.clues.damage);
    one_way(own, other).max(one_way(other, own))
}
