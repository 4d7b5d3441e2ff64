//! A world is the test environment that the executor sets up in the guest before a program runs: a
//! network namespace, devices with addresses, and a peer host.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// One part of a [`World`]. A part that the kernel does not support is skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// A network namespace with its loopback device up.
    Namespace,
    /// A netdevsim device.
    Simulated,
    /// A dummy device, which has the default route.
    Dummy,
    /// A veth pair that leads to a second namespace.
    Peer,
    /// Protocol extensions that are off by default (`/proc/sys/net/*/*_enable`) are turned on.
    Features,
    Tap,
    CanBuses,
    TipcCluster,
    /// Objects that a program added through netlink are removed after it ends.
    NetworkReset,
    /// File systems that a program mounted are unmounted after it ends.
    MountReset,
}

impl Part {
    /// The parts that are set up before a program, in order, each with its function in the guest's
    /// C.
    pub(crate) const SETUP: [(Self, &str); 8] = [
        (Self::Namespace, "make_namespace"),
        (Self::Simulated, "make_simulated"),
        (Self::Dummy, "make_dummy"),
        (Self::Peer, "make_peer"),
        (Self::Features, "enable_features"),
        (Self::Tap, "make_tap"),
        (Self::CanBuses, "make_can_buses"),
        (Self::TipcCluster, "make_tipc_cluster"),
    ];
    /// The parts that clean up after each program, each with its function in the guest's C.
    pub(crate) const RESETS: [(Self, &str); 2] =
        [(Self::NetworkReset, "undo_requests"), (Self::MountReset, "remove_mounts")];
}

/// A program's test environment in the guest. With no parts, the guest is used as it booted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct World(pub BTreeSet<Part>);

impl World {
    /// The world with every part that a test of network code can use.
    pub fn network() -> Self {
        Self(Part::SETUP.iter().map(|(part, _)| *part).chain([Part::NetworkReset]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, part: Part) -> bool {
        self.0.contains(&part)
    }

    /// The C functions in `table` for the parts that this world has.
    pub(crate) fn functions(&self, table: &[(Part, &'static str)]) -> Vec<&'static str> {
        table.iter().filter(|(part, _)| self.has(*part)).map(|(_, function)| *function).collect()
    }

    /// A bit mask of the entries in `table` whose parts this world has.
    pub(crate) fn bits(&self, table: &[(Part, &str)]) -> u64 {
        (0..).zip(table).map(|(at, (part, _))| u64::from(self.has(*part)) << at).sum()
    }
}
