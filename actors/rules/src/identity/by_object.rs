//! Compares two crashes by the object that was damaged, wherever the damage was noticed.

use abaci_events::{Damage, Judgement, Likeness::*};
use abaci_messages::{Text, message};

use super::{
    Pair, Side,
    call_path::{Agreement, is_destructor, name_prefix},
    judged,
};

/// A use-after-free is the fault of the code that freed the object, so the free stack identifies
/// it.
pub(super) fn by_free(pair: &Pair<'_>) -> Option<Judgement> {
    let (Pair { a, b, .. }, may_inline) = (pair, !pair.is_same_build);
    let (top, _) = a.free.top().zip(b.free.top())?;
    let depth = a.free.free_site().len().max(b.free.free_site().len());
    let is_related = pair.both(is_own_object);
    let two_calls = pair.known(|it| it.free_offset).filter(|(own, other)| {
        pair.is_same_build && a.free.top() == b.free.top() && own.size == other.size && own != other
    });

    if two_calls.is_some() || !a.free.agrees(&b.free, depth, may_inline) {
        let frees = match two_calls {
            Some(_) => message!(identity_freed_by_two_calls, function = top),
            None => message!(identity_freed_in_two_places, first = a.free, second = b.free),
        };
        return Some(match pair.has_same_top() && !is_related {
            true => judged(
                Unsure,
                message!(identity_access_may_be_wild, frees, function = a.function()),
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
        let site = site.join(" < ");
        let reason = message!(identity_freed_by_two_paths, site, first = a.free, second = b.free);
        return Some(judged(Unsure, reason));
    }
    let allocations = a.allocation.agreement(&b.allocation, may_inline);
    // The free stack is weak evidence if it has only destructors, or if inlining makes its top
    // frames differ.
    let is_weak = [a, b].iter().any(|it| it.free.0.iter().all(|it| is_destructor(it)))
        || a.free.top() != b.free.top();
    let needed = if is_weak { Agreement::Whole } else { Agreement::Top };
    Some(if pair.has_same_top() || is_related && allocations >= needed {
        let made = if allocations > Agreement::Disjoint { a.allocation.top() } else { None };
        let reason = match made {
            Some(allocated) => message!(identity_same_allocation_and_free, allocated, freed),
            None => message!(identity_same_free, freed),
        };
        judged(Same, reason)
    } else if is_related {
        let (first, second) = (&a.allocation, &b.allocation);
        judged(Unsure, message!(identity_allocated_in_two_places, freed, first, second))
    } else {
        judged(Unsure, message!(identity_freed_by_unrelated_code, freed))
    })
}

/// Whether the faulting code is related to the code that allocated or freed the object. If not, a
/// wild access may have hit an unrelated object, or the free may be in generic kernel code.
pub(super) fn is_own_object(side: &Side<'_>) -> bool {
    let mut handlers = side.free.0.iter().chain(&side.allocation.0);
    handlers
        .any(|handler| side.fault.0.iter().any(|user| name_prefix(user) == name_prefix(handler)))
}

/// A data race or a lock cycle is identified by the functions involved, whichever of them is
/// reported.
pub(super) fn by_involved_functions(pair: &Pair<'_>) -> Option<Judgement> {
    let (a, b) = (pair.a.clues, pair.b.clues);
    let listed = |names: &[String]| message!(identity_names, names);
    let conflict = if pair
        .both(|it| it.clues.damage == Damage::Race && !it.clues.involved_functions.is_empty())
    {
        message!(identity_race)
    } else if pair.both(|it| it.clues.locks.len() > 1) {
        if a.locks != b.locks {
            let (first, second) = (listed(&a.locks), listed(&b.locks));
            let reason = message!(identity_different_lock_cycles, first, second);
            let shared = a.locks.iter().filter(|it| b.locks.contains(it)).count();
            return Some(judged(
                if shared > 1 || shared > 0 && pair.has_same_top() { Unsure } else { Different },
                reason,
            ));
        }
        message!(identity_lock_cycle, locks = listed(&a.locks))
    } else {
        return None;
    };
    let (first, second) = (listed(&a.involved_functions), listed(&b.involved_functions));
    if a.involved_functions == b.involved_functions {
        let reason = message!(identity_same_functions_involved, conflict, functions = first);
        return Some(judged(Same, reason));
    }
    let shares = a.involved_functions.iter().any(|it| b.involved_functions.contains(it));
    let is_inlined =
        !pair.is_same_build && pair.a.fault.agreement(&pair.b.fault, true) == Agreement::Whole;
    let reason = message!(identity_other_functions_involved, conflict, first, second);
    Some(judged(if shares || is_inlined { Unsure } else { Different }, reason))
}

/// Whether the two crashes overran, or read uninitialised, the same variable or live object. The
/// text names the objects.
pub(super) enum DamagedObject {
    Same(Text),
    Different(Text),
    Unknown,
}

pub(super) fn damaged_object(pair: &Pair<'_>) -> DamagedObject {
    let (Pair { a, b, .. }, may_inline) = (pair, !pair.is_same_build);
    if let Some((own, other)) = pair.known(|it| it.variable.as_ref()) {
        if own != other {
            return DamagedObject::Different(message!(
                identity_two_variables,
                first = own,
                second = other
            ));
        } else if pair.both(|it| it.clues.owner.is_none()) {
            return DamagedObject::Same(message!(identity_one_variable, name = own));
        }
    }
    if let Some((own, other)) = pair.known(|it| it.owner.as_ref()) {
        // The local variables of an inlined function are reported as its caller's.
        let calls = |side: &Side<'_>, name: &String| side.report.frames.contains(name);
        return match own == other {
            true => DamagedObject::Same(message!(identity_one_local, function = own)),
            false if may_inline && (calls(a, other) || calls(b, own)) => DamagedObject::Unknown,
            false => {
                DamagedObject::Different(message!(identity_two_locals, first = own, second = other))
            }
        };
    }
    if pair.both(|it| {
        it.allocation.top().is_some() && it.clues.damage != Damage::Leak && is_own_object(it)
    }) {
        return match a.allocation.agreement(&b.allocation, may_inline) {
            Agreement::Whole => {
                DamagedObject::Same(message!(identity_one_object, path = a.allocation))
            }
            Agreement::Disjoint => DamagedObject::Different(message!(
                identity_two_objects,
                first = a.allocation,
                second = b.allocation
            )),
            _ => DamagedObject::Unknown,
        };
    }
    DamagedObject::Unknown
}
