//! Judges by what was damaged, wherever the damage showed.

use abaci_events::{Damage, Judgement, Likeness::*};

use super::{
    Pair, Side, judged,
    path::{Agreement, family, is_destructor},
};

/// A use after free is the fault of whoever freed the object, so that is its identity.
pub(super) fn by_free(pair: &Pair<'_>) -> Option<Judgement> {
    let (Pair { a, b, .. }, may_inline) = (pair, !pair.is_one_build);
    let (top, _) = a.free.top().zip(b.free.top())?;
    let depth = a.free.free_site().len().max(b.free.free_site().len());
    let is_related = pair.both(is_own_object);
    let two_calls = pair.known(|it| it.free_spot).filter(|(own, other)| {
        pair.is_one_build && a.free.top() == b.free.top() && own.size == other.size && own != other
    });

    if two_calls.is_some() || !a.free.agrees(&b.free, depth, may_inline) {
        let frees = match two_calls {
            Some(_) => format!("the objects were freed by two different calls in {top}"),
            None => format!("one object was freed in {}, and the other in {}", a.free, b.free),
        };
        return Some(match pair.has_one_top() && !is_related {
            true => judged(
                Unsure,
                format!("{frees}; but an access in {} may have strayed into them", a.function()),
            ),
            false => judged(Different, frees),
        });
    }
    let (site, freed) = if a.free.0.len() >= b.free.0.len() {
        (a.free.free_site(), &a.free)
    } else {
        (b.free.free_site(), &b.free)
    };
    if !a.free.agrees(&b.free, (depth + 1).max(3), may_inline) {
        let reason = format!(
            "both objects were freed in {}, but by way of {} and of {}",
            site.join(" < "),
            a.free,
            b.free
        );
        return Some(judged(Unsure, reason));
    }
    let allocations = a.allocation.agreement(&b.allocation, may_inline);
    // An ordinary end of life, or a site that inlining has blurred, says little by itself.
    let is_weak = [a, b].iter().any(|it| it.free.0.iter().all(|it| is_destructor(it)))
        || a.free.top() != b.free.top();
    let needed = if is_weak { Agreement::Whole } else { Agreement::Top };
    Some(if pair.has_one_top() || is_related && allocations >= needed {
        let made = if allocations > Agreement::Apart { a.allocation.top() } else { None };
        let made = made.map_or(String::new(), |it| format!("allocated in {it} and "));
        judged(Same, format!("both use an object that was {made}freed in {freed}"))
    } else if is_related {
        judged(
            Unsure,
            format!(
                "both objects were freed in {freed}, but allocated in {} and in {}",
                a.allocation, b.allocation
            ),
        )
    } else {
        judged(
            Unsure,
            format!("both objects were freed in {freed}, which is not the code that uses them"),
        )
    })
}

/// Whether the faulting code has to do with the code that made or freed the object. If not, a wild
/// access may have hit a bystander, or the free is one that the whole kernel shares.
pub(super) fn is_own_object(side: &Side<'_>) -> bool {
    let mut handlers = side.free.0.iter().chain(&side.allocation.0);
    handlers.any(|handler| side.fault.0.iter().any(|user| family(user) == family(handler)))
}

/// A race or a cycle of locks is the same from each of its ends.
pub(super) fn by_parties(pair: &Pair<'_>) -> Option<Judgement> {
    let (a, b) = (pair.a.clues, pair.b.clues);
    let what = if pair.both(|it| it.clues.damage == Damage::Race && !it.clues.parties.is_empty()) {
        "race".to_owned()
    } else if pair.both(|it| it.clues.locks.len() > 1) {
        if a.locks != b.locks {
            let reason = format!(
                "the cycles are of {}, and of {}",
                a.locks.join(" and "),
                b.locks.join(" and ")
            );
            let shared = a.locks.iter().filter(|it| b.locks.contains(it)).count();
            return Some(judged(
                if shared > 1 || shared > 0 && pair.has_one_top() { Unsure } else { Different },
                reason,
            ));
        }
        format!("cycle of {}", a.locks.join(" and "))
    } else {
        return None;
    };
    let (own, other) = (a.parties.join(" and "), b.parties.join(" and "));
    if a.parties == b.parties {
        return Some(judged(Same, format!("both are the {what} between {own}")));
    }
    let shares = a.parties.iter().any(|it| b.parties.contains(it));
    let is_inlined =
        !pair.is_one_build && pair.a.fault.agreement(&pair.b.fault, true) == Agreement::Whole;
    let reason = format!("one {what} is between {own}, and the other between {other}");
    Some(judged(if shares || is_inlined { Unsure } else { Different }, reason))
}

/// What the reports say of the variable or live object that was overrun or read unset.
pub(super) enum Victim {
    One(String),
    Two(String),
    Unknown,
}

pub(super) fn victim(pair: &Pair<'_>) -> Victim {
    let (Pair { a, b, .. }, may_inline) = (pair, !pair.is_one_build);
    if let Some((own, other)) = pair.known(|it| it.variable.as_ref()) {
        if own != other {
            return Victim::Two(format!("the variables {own} and {other}"));
        } else if pair.both(|it| it.clues.owner.is_none()) {
            return Victim::One(format!("the variable {own}"));
        }
    }
    if let Some((own, other)) = pair.known(|it| it.owner.as_ref()) {
        // An owner that is inlined leaves its variables to its caller.
        let calls = |side: &Side<'_>, name: &String| side.report.frames.contains(name);
        return match own == other {
            true => Victim::One(format!("a local variable of {own}")),
            false if may_inline && (calls(a, other) || calls(b, own)) => Victim::Unknown,
            false => Victim::Two(format!("local variables of {own} and of {other}")),
        };
    }
    if pair.both(|it| {
        it.allocation.top().is_some() && it.clues.damage != Damage::Leak && is_own_object(it)
    }) {
        return match a.allocation.agreement(&b.allocation, may_inline) {
            Agreement::Whole => Victim::One(format!("an object allocated in {}", a.allocation)),
            Agreement::Apart => Victim::Two(format!(
                "objects allocated in {} and in {}",
                a.allocation, b.allocation
            )),
            _ => Victim::Unknown,
        };
    }
    Victim::Unknown
}
