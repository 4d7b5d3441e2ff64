//! The rules of all eight actors over one fold, for whoever decides in their place or after them.

use abaci_events::{Record, Source, TaskId};

use crate::{
    Board, Decision, Rules, bisect::Bisect, build::Build, decide, fixmatch::FixMatch, fuzz::Fuzz,
    intent::Intent, notify::Notify, repair::Repair, triage::Triage,
};

/// In the order in which work passes through them.
pub const ACTORS: [Source; 8] = [
    Source::Intent,
    Source::Build,
    Source::Fuzz,
    Source::Triage,
    Source::Bisect,
    Source::FixMatch,
    Source::Repair,
    Source::Notify,
];

#[derive(Default)]
pub struct Panel {
    board: Board,
    fuzz: Fuzz,
    triage: Triage,
    repair: Repair,
}

impl Panel {
    pub fn board(&self) -> &Board {
        &self.board
    }

    pub fn evolve(&mut self, record: &Record) {
        self.board.evolve_for_rules(record);
        self.fuzz.evolve(record);
        self.triage.evolve(record);
        self.repair.evolve(record);
    }

    /// The events that are due from one actor for one task.
    pub fn decide(&self, actor: Source, task: TaskId) -> Vec<Decision> {
        let Some(task) = self.board.task(task) else { return Vec::new() };
        match actor {
            Source::Intent => decide(&Intent, task),
            // What it remembers is for its jobs alone.
            Source::Build => decide(&Build::default(), task),
            Source::Fuzz => decide(&self.fuzz, task),
            Source::Triage => decide(&self.triage, task),
            Source::Bisect => decide(&Bisect, task),
            Source::FixMatch => decide(&FixMatch, task),
            Source::Repair => decide(&self.repair, task),
            Source::Notify => decide(&Notify, task),
            Source::Cli | Source::Unknown => Vec::new(),
        }
    }
}
