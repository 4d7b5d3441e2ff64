//! The rules of all actors, sharing one state. The audit and the simulator use them to decide.

use abaci_events::{Record, Source, TaskId, with_actors};

use crate::{
    decide::{Decision, Rules, decide},
    state::{jobs::JobState, shared_state::SharedState, task::TaskState},
};

macro_rules! define_all_rules {
    ($($actor:ident in $folder:ident as $source:literal serves $($stage:ident $name:literal),+;)*) => {
        #[derive(Default)]
        pub struct AllRules {
            shared_state: SharedState,
            $($folder: crate::$folder::$actor,)*
        }

        /// Whether an open task cannot finish without the actor: it has a job for it, or the actor
        /// would decide something. The actor's memory of other tasks changes only what it would decide.
        pub fn waits_for(task: &TaskState, actor: Source) -> bool {
            let is_its_job = |job: &JobState| job.work.stage().actor() == actor && job.parked.is_none();
            task.open_jobs().any(|(_, job)| is_its_job(job) && task.wants(job))
                || match actor {
                    $(Source::$actor => {
                        !decide(&crate::$folder::$actor::default(), task).is_empty()
                            || crate::$folder::$actor::timer(task).is_some()
                    })*
                    Source::Cli | Source::Unknown => false,
                }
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
