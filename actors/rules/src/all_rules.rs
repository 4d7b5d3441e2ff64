//! The rules of all actors, sharing one state. The audit and the simulator use them to decide.

use abaci_events::{Record, Source, TaskId, with_actors};

use crate::{
    decide::{Decision, Rules, decide},
    state::shared_state::SharedState,
};

macro_rules! define_all_rules {
    ($($actor:ident in $folder:ident as $source:literal serves $($stage:ident $name:literal),+;)*) => {
        #[derive(Default)]
        pub struct AllRules {
            shared_state: SharedState,
            $($folder: crate::$folder::$actor,)*
        }

        impl AllRules {
            pub fn shared_state(&self) -> &SharedState {
                &self.shared_state
            }

            pub fn evolve(&mut self, record: &Record) {
                self.shared_state.evolve_for_rules(record);
                $(self.$folder.evolve(record);)*
            }

            /// The events that are due from one actor for one task.
            pub fn decide(&self, actor: Source, task: TaskId) -> Vec<Decision> {
                let Some(task) = self.shared_state.task(task) else { return Vec::new() };
                match actor {
                    $(Source::$actor => decide(&self.$folder, task),)*
                    Source::Cli | Source::Unknown => Vec::new(),
                }
            }
        }
    };
}

with_actors!(define_all_rules);
