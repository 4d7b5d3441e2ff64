//! Applies merges, splits and mutes of bugs to a task's cases.

use abaci_events::{BugId, Event, EventId, Split, VariantId};

use crate::state::{case::Case, task::TaskState};

impl TaskState {
    /// Applies a merge, a split or a mute, which may come from any task or from a person.
    pub(crate) fn regroup(&mut self, id: EventId, event: &Event) {
        match event {
            // Of two merged cases, the one that has got further continues the analysis.
            Event::BugMerged { bug, into, .. } => {
                let working =
                    |bug: &BugId| self.case(*bug).filter(|case| case.analysed_as.is_none());
                let Some((own, other)) = working(bug).zip(working(into)) else { return };
                let rank = |it: &Case| {
                    (
                        it.verified_fix().is_some(),
                        it.reproducer.is_some(),
                        it.unreproduced.is_none(),
                    )
                };
                let (idle, by) =
                    if rank(own) > rank(other) { (*into, *bug) } else { (*bug, *into) };
                self.update_case(Some(idle), |case| {
                    (case.analysed_as, case.latest) = (Some(by), id)
                });
            }
            Event::BugUnmerged { bug, .. } => {
                let parted =
                    self.cases.iter().filter(|it| it.bug == *bug || it.analysed_as == Some(*bug));
                for bug in Vec::from_iter(parted.map(|case| case.bug)) {
                    self.update_case(Some(bug), |case| case.analysed_as = None);
                }
            }
            Event::BugSplit { bug, split } => self.split(id, *bug, split),
            Event::BugMuted { bug, .. } | Event::BugUnmuted { bug } => {
                let working = self.case(*bug).map(|case| case.analysed_as.unwrap_or(*bug));
                self.update_case(working, |case| {
                    case.is_muted = matches!(event, Event::BugMuted { .. })
                });
            }
            _ => {}
        }
    }

    /// Moves crashes to a new bug. The reproducer and later findings go with the crash that was
    /// reproduced.
    fn split(&mut self, id: EventId, bug: BugId, split: &Split) {
        let Some(&at) = self.positions.get(&bug).filter(|_| self.case(split.into).is_none()) else {
            return;
        };
        let leaves = |crash: EventId, variant: Option<VariantId>| match split.crashes.is_empty() {
            true => variant.is_some_and(|variant| split.variants.contains(&variant)),
            false => split.crashes.contains(&crash),
        };
        let (case, crashes) = (&mut self.cases[at], &self.crashes);
        let (leaving, staying): (Vec<usize>, Vec<usize>) =
            case.crashes.iter().partition(|at| leaves(crashes[**at].id, crashes[**at].variant));
        if leaving.is_empty() {
            return;
        }
        let mut other = Case::new(split.into, split.title.clone(), id);
        let (mut own, mut others) = (staying, leaving);
        if own.is_empty()
            || case.reproduced_from.is_some_and(|it| leaves(it.crash, Some(it.variant)))
        {
            std::mem::swap(&mut case.bug, &mut other.bug);
            std::mem::swap(&mut case.title, &mut other.title);
            std::mem::swap(&mut own, &mut others);
            (case.cards, case.analysed_as) = (Vec::new(), None);
        }
        if own.first() != case.crashes.first() {
            case.location = None;
        }
        (case.crashes, case.reproduction_candidates, case.variants) = Default::default();
        self.positions.remove(&bug);
        self.positions.insert(self.cases[at].bug, at);
        self.add_crashes(at, &own);
        if !others.is_empty() {
            self.positions.insert(other.bug, self.cases.len());
            self.cases.push(other);
            self.add_crashes(self.cases.len() - 1, &others);
        }
        // The split may have given a fixed case another bug id, so other cases may need comparing
        // with it again.
        (0..self.cases.len()).for_each(|at| self.refresh_case(at));
    }
}
