//! A program with its types gone: system calls, and the memory that they are given.
//!
//! The executor, the reducer and the C reproducer all work from this, so they agree on what a
//! program does. Scripts are stored as the triggers of crashes, so the format only grows.

use serde::{Deserialize, Serialize};

use crate::World;

/// Where a program's memory is mapped: far above the first gigabyte, in which a static program's
/// heap and thread-local storage start at a random place.
pub const DATA: u64 = 0x2000_0000_0000;
pub const DATA_SIZE: u64 = 4 << 20;
/// The pages after that memory, which calls may map, unmap and protect.
pub const MAPS_SIZE: u64 = 1 << 20;
/// How many results a program can keep.
pub const SLOTS: u32 = 256;

/// Each slot starts as all ones, and the files that a script opened are closed after it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "World::is_empty")]
    pub world: World,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// As in syzlang: the system call, then `$` and a variant.
    pub name: String,
    pub number: u64,
    /// The call's own memory, which is zeroed before the stores.
    pub address: u64,
    pub size: u64,
    pub stores: Vec<Store>,
    pub arguments: Vec<Value>,
    /// The slot for what it returns. This and the loads happen only if it succeeds.
    pub result: Option<u32>,
    pub loads: Vec<Load>,
    #[serde(default, skip_serializing_if = "Manner::is_plain")]
    pub manner: Manner,
}

/// How a call is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Manner {
    /// On another thread, while the next calls go on. Its result and loads are then lost to them.
    pub races: bool,
    /// How many more times.
    pub repeats: u32,
    /// Which of its allocations fails, from 1. It needs a kernel with fault injection.
    pub fail_nth: u32,
}

impl Manner {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// Calls that syzlang names and the kernel lacks: the name, the number of arguments, and the
/// function in the guest's C. A script stores the position, so the list only grows.
pub(crate) const PSEUDO_CALLS: [(&str, usize, &str); 18] = [
    ("syz_open_dev", 3, "open_device"),
    ("syz_open_procfs", 2, "open_own_proc_file"),
    ("syz_init_net_socket", 3, "first_namespace_socket"),
    ("syz_genetlink_get_family_id", 2, "netlink_family"),
    ("syz_memcpy_off", 5, "copy_at_offset"),
    ("syz_io_uring_setup", 4, "ring_setup"),
    ("syz_io_uring_submit", 3, "ring_submit"),
    ("syz_io_uring_complete", 1, "ring_complete"),
    ("syz_io_uring_setup", 5, "ring_setup_5"),
    ("syz_io_uring_submit", 4, "ring_submit_4"),
    ("syz_io_uring_complete", 2, "ring_complete_2"),
    ("syz_netlink_request", 6, "netlink_request"),
    ("syz_peer_socket", 3, "peer_socket"),
    ("syz_connect_sockets", 4, "connect_sockets"),
    ("syz_receive_frame", 2, "receive_frame"),
    ("syz_transmit_frame", 6, "transmit_frame"),
    ("syz_replay_frame", 5, "replay_frame"),
    ("syz_pass_frame", 4, "pass_frame"),
];
pub(crate) const FIRST_PSEUDO: u64 = 1 << 20;

/// The number by which a script makes such a call, if the executor has it.
pub fn pseudo_call(name: &str, arguments: usize) -> Option<u64> {
    let at = PSEUDO_CALLS.iter().position(|it| (it.0, it.1) == (name, arguments))?;
    Some(FIRST_PSEUDO + at as u64)
}

impl Script {
    /// Whether it needs the frames that its earlier calls send.
    pub(crate) fn captures(&self) -> bool {
        self.calls.iter().any(|call| call.pseudo_function() == Some("replay_frame"))
    }

    /// Whether the pages for mapping must be put back as they were.
    pub(crate) fn changes_maps(&self) -> bool {
        let changes =
            ["mmap", "munmap", "mremap", "mprotect", "madvise", "shmat", "mlock", "mseal"];
        self.calls.iter().any(|call| changes.iter().any(|name| call.name.starts_with(name)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Constant(u64),
    Slot(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    Integer { address: u64, size: u8, value: Value },
    Bytes { address: u64, bytes: Vec<u8> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub address: u64,
    pub size: u8,
    pub slot: u32,
}

impl Call {
    pub fn system_call(&self) -> &str {
        self.name.split('$').next().unwrap_or_default()
    }

    /// Its function in the guest's C, if it is no system call.
    pub(crate) fn pseudo_function(&self) -> Option<&'static str> {
        Some(PSEUDO_CALLS.get(self.number.checked_sub(FIRST_PSEUDO)? as usize)?.2)
    }

    /// The slots that it reads.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = u32> {
        let stored = self.stores.iter().filter_map(|store| match store {
            Store::Integer { value, .. } => Some(value),
            Store::Bytes { .. } => None,
        });
        stored.chain(&self.arguments).filter_map(|value| match value {
            Value::Slot(slot) => Some(*slot),
            Value::Constant(_) => None,
        })
    }
}
