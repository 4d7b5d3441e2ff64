//! The list of actors, and the queues that they take jobs from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The only list of actors, in pipeline order. This macro passes the list to the `$callback` macro.
///
/// Each line has the actor's name, its folder in `abaci-rules` and `abaci-actors`, the `source` of
/// its events, and the stages that it serves.
#[macro_export]
macro_rules! with_actors {
    ($callback:ident) => {
        $callback! {
            Intent in intent as "/abaci/intent" serves Plan "plan";
            Build in build as "/abaci/build" serves Build "build";
            Fuzz in fuzz as "/abaci/fuzz" serves Fuzz "fuzz";
            // Triage has two stages, so that a new crash can get its title while the reproducer of
            // an earlier crash is still being minimised.
            Triage in triage as "/abaci/triage" serves Triage "triage", Reproduce "reproduce";
            Bisect in bisect as "/abaci/bisect" serves Bisect "bisect";
            FixMatch in fixmatch as "/abaci/fixmatch" serves FixMatch "fixmatch";
            Repair in repair as "/abaci/repair" serves Repair "repair";
            Notify in notify as "/abaci/notify" serves Notify "notify";
        }
    };
}

macro_rules! define_sources_and_stages {
    ($($actor:ident in $folder:ident as $source:literal serves $($stage:ident $name:literal),+;)*) => {
        /// The writer of an event: an actor, or a person. For a person,
        /// [`Interface`](crate::Interface) says which interface they used.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub enum Source {
            #[serde(rename = "/abaci/cli")]
            Cli,
            $(#[serde(rename = $source)] $actor,)*
            /// A writer that a later release added.
            #[serde(other, rename = "/abaci/unknown")]
            Unknown,
        }

        /// All actors, in pipeline order.
        pub const ACTORS: &[Source] = &[$(Source::$actor),*];

        impl Source {
            pub fn name(self) -> &'static str {
                match self {
                    Self::Cli => "cli",
                    $(Self::$actor => stringify!($folder),)*
                    Self::Unknown => "unknown",
                }
            }
        }

        /// One of the actors, under the name that `abaci serve --actors` takes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum ActorName {
            $($actor,)*
        }

        impl ActorName {
            pub const ALL: &[Self] = &[$(Self::$actor),*];

            pub fn name(self) -> &'static str {
                self.source().name()
            }

            pub fn source(self) -> Source {
                match self {
                    $(Self::$actor => Source::$actor,)*
                }
            }
        }

        /// A stage of the pipeline. Each stage has a queue of jobs, which one actor serves.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub enum Stage {
            $($(#[serde(rename = $name)] $stage,)+)*
        }

        impl Stage {
            pub const ALL: &[Self] = &[$($(Self::$stage,)+)*];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$stage => $name,)+)*
                }
            }

            /// Whether the stage's jobs build or run kernels, so that their architecture matters.
            pub fn needs_kernel(self) -> bool {
                !matches!(self, Self::Plan | Self::Triage | Self::FixMatch | Self::Notify)
            }

            /// The actor that serves this stage's queue.
            pub const fn actor(self) -> Source {
                match self {
                    $($(Self::$stage)|+ => Source::$actor,)*
                }
            }
        }
    };
}

with_actors!(define_sources_and_stages);
