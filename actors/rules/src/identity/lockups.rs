//! Compares lockups. The watchdog interrupts a spinning CPU at a random place, so one loop gives
//! many crash titles.

use abaci_events::{Damage, Judgement, Likeness, Report};
use abaci_messages::message;

use super::{Pair, judged};

/// How many of the innermost frames of a lockup may be the looping function.
const LOOP_DEPTH: usize = 5;

/// Whether both reports are lockups. Two lockups from one program are nearly always the same loop,
/// since the program never leaves the first loop it enters.
pub fn are_lockups(a: &Report, b: &Report) -> bool {
    [a, b].iter().all(|it| it.clues.damage == Damage::Lockup && !it.frames.is_empty())
}

/// Whether both reports are lockups whose stacks meet near the top.
pub(super) fn spin_in_one_place(a: &Report, b: &Report) -> bool {
    let [inner, other] = [a, b].map(|it| it.frames.iter().take(LOOP_DEPTH));
    are_lockups(a, b) && inner.into_iter().any(|name| other.clone().any(|it| it == name))
}

/// Cuts the stack of `first` so that it starts at the innermost function that all `others` have
/// too.
pub fn common_loop(mut first: Report, others: &[Report]) -> Report {
    let is_common = |name: &String| others.iter().all(|it| it.frames.contains(name));
    let is_sampled = !others.is_empty() && others.iter().all(|it| are_lockups(&first, it));
    let Some(at) = first.frames.iter().position(is_common).filter(|_| is_sampled) else {
        return first;
    };
    first.frames.drain(..at);
    first.title = format!("{} in {}", first.kind, first.frames[0]);
    let clues = &mut first.clues;
    (clues.frame_offsets, clues.is_loop) =
        (clues.frame_offsets.iter().skip(at).copied().collect(), true);
    first
}

/// Returns `None` unless both reports are lockups and the looping function is known for at least
/// one.
pub(super) fn by_loop(Pair { a, b, .. }: &Pair<'_>) -> Option<Judgement> {
    let (a, b) = (a.report, b.report);
    if !are_lockups(a, b) || !a.clues.is_loop && !b.clues.is_loop {
        return None;
    }
    let has_loop = |known: &Report, other: &Report| {
        known.clues.is_loop && other.frames.contains(&known.frames[0])
    };
    Some(match has_loop(a, b) || has_loop(b, a) {
        true => judged(Likeness::Same, message!(identity_inside_known_loop)),
        false => judged(Likeness::Unsure, message!(identity_loop_may_be_outer)),
    })
}

#[cfg(test)]
mod tests {
    use super::{
        super::{compare, same_on_base, tests::report},
        *,
    };

    #[test]
    fn the_loop_is_what_all_the_samples_share_and_later_samples_are_matched_with_it() {
        let [first, second, third, later, elsewhere] = [
            "a_lock a_find a_new a_serve",
            "a_put a_new a_serve",
            "a_find a_new a_serve",
            "a_free a_drop a_end a_new a_serve",
            "b_spin b_serve",
        ]
        .map(|frames| report(Damage::Lockup, frames));
        assert_eq!(compare(&first, &later).verdict, Likeness::Different);
        let found = common_loop(first, &[second, third]);
        assert_eq!(found.title, "Lockup in a_new");
        let verdicts = [&later, &elsewhere].map(|it| compare(it, &found).verdict);
        assert_eq!(verdicts, [Likeness::Same, Likeness::Unsure]);
    }

    #[test]
    fn another_loop_on_the_base_does_not_excuse_a_series() {
        let [new, same, other] = [
            "a_lock a_find a_new a_serve rcv_msg rcv_skb",
            "a_put a_new a_serve rcv_msg rcv_skb",
            "b_get b_find b_walk b_new b_serve rcv_msg rcv_skb",
        ]
        .map(|frames| report(Damage::Lockup, frames));
        assert_eq!([&same, &other].map(|it| same_on_base(it, &new)), [true, false]);
    }

    #[test]
    fn other_crashes_keep_their_stacks() {
        let [first, second] =
            ["a_get a_serve", "a_set a_serve"].map(|it| report(Damage::NullDereference, it));
        assert_eq!(common_loop(first.clone(), &[second]), first);
    }
}
