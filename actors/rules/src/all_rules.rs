//! The rules of all actors over one fold of the log. The audit and the simulator decide with it.

use abaci_events::{Record, Source, TaskId, with_actors};

use crate::{
    decide::{Decision, Rules, decide},
    state::board::Board,
};

macro_rules! define_all_rules {
    ($($actor:ident in $folder:ident as $source:literal serves $($stage:ident $name:literal),+;)*) => {
        #[derive(Default)]
        pub struct AllRules {
            board: Board,
            $($folder: crate::$folder::$actor,)*
        }

        impl AllRules {
            pub fn board(&self) -> &Board {
                &self.board
            }

            pub fn evolve(&mut self, record: &Record) {
                self.board.evolve_for_rules(record);
                $(self.$folder.evolve(record);)*
            }

            /// The events that are due from one actor for one task.
            pub fn decide(&self, actor: Source, task: TaskId) -> Vec<Decision> {
                let Some(task) = self.board.task(task) else { return Vec::new() };
                match actor {
                    $(Source::$actor => decide(&self.$folder, task),)*
                    Source::Cli | Source::Unknown => Vec::new(),
                }
            }
        }
    };
}

with_actors!(define_all_rules);
