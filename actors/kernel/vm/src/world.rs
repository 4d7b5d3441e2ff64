//! What a program finds around it: a network namespace, devices with addresses, and a peer.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// One thing that a world may have. A kernel that cannot make it goes without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// A network namespace with its loopback device up.
    Namespace,
    Simulated,
    Dummy,
    /// A veth pair that leads to a second namespace.
    Peer,
    /// The extensions of protocols are turned on.
    Features,
    Tap,
    CanBuses,
    TipcCluster,
    /// What the program added through netlink is removed after it.
    NetworkReset,
    /// What the program mounted is unmounted after it.
    MountReset,
}

impl Part {
    /// In the order in which they are made, each with its function in the guest's C.
    pub(crate) const MADE: [(Self, &str); 8] = [
        (Self::Namespace, "make_namespace"),
        (Self::Simulated, "make_simulated"),
        (Self::Dummy, "make_dummy"),
        (Self::Peer, "make_peer"),
        (Self::Features, "enable_features"),
        (Self::Tap, "make_tap"),
        (Self::CanBuses, "make_can_buses"),
        (Self::TipcCluster, "make_tipc_cluster"),
    ];
    /// These run after each program.
    pub(crate) const RESETS: [(Self, &str); 2] =
        [(Self::NetworkReset, "undo_requests"), (Self::MountReset, "remove_mounts")];
}

/// Without parts, a program runs in the guest as it booted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct World(pub BTreeSet<Part>);

impl World {
    /// All that a test of network code can have.
    pub fn network() -> Self {
        Self(Part::MADE.iter().map(|(part, _)| *part).chain([Part::NetworkReset]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, part: Part) -> bool {
        self.0.contains(&part)
    }

    /// The functions among `table` that this world has.
    pub(crate) fn functions(&self, table: &[(Part, &'static str)]) -> Vec<&'static str> {
        table.iter().filter(|(part, _)| self.has(*part)).map(|(_, function)| *function).collect()
    }

    /// A bit for each position in `table` that this world has.
    pub(crate) fn bits(&self, table: &[(Part, &str)]) -> u64 {
        (0..).zip(table).map(|(at, (part, _))| u64::from(self.has(*part)) << at).sum()
    }
}
