//! A script is a program without type information: system calls, and the memory passed to them.
//!
//! The executor, the reducer and the C generator all work from scripts, so they agree on what a
//! program does. Scripts are stored as crash triggers, so the format must stay backward compatible.

use serde::{Deserialize, Serialize};

use crate::World;

/// The address of a program's data area. It is far above the first gigabyte, where a static
/// program's heap and thread-local storage start at a random address.
pub const DATA: u64 = 0x2000_0000_0000;
pub const DATA_SIZE: u64 = 4 << 20;
/// The size of the region after the data area, which calls may map, unmap and protect.
pub const MAPS_SIZE: u64 = 1 << 20;
/// The number of slots. A slot holds a call's result, such as a descriptor, for later calls.
pub const SLOTS: u32 = 256;

/// One program for the executor. Each slot starts as -1, and the files that the script opened are
/// closed when it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "World::is_empty")]
    pub world: World,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The name as in syzlang: the system call, optionally followed by `$` and a variant.
    pub name: String,
    pub number: u64,
    /// The start of the call's own memory, whose `size` bytes are zeroed before the stores.
    pub address: u64,
    pub size: u64,
    pub stores: Vec<Store>,
    pub arguments: Vec<Value>,
    /// The slot for the return value. This slot and the loads are filled only if the call succeeds.
    pub result: Option<u32>,
    pub loads: Vec<Load>,
    #[serde(rename = "manner", default, skip_serializing_if = "CallProperties::is_default")]
    pub properties: CallProperties,
}

/// How a call is run, like syzkaller's call properties `async`, `rerun` and `fail_nth`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CallProperties {
    /// Whether the call runs on another thread while the next calls go on. Those calls then cannot
    /// use its result or its loads.
    pub races: bool,
    /// How many extra times the call is made.
    pub repeats: u32,
    /// Which of the call's allocations fails, counting from 1, or 0 for none. It needs a kernel
    /// with fault injection.
    pub fail_nth: u32,
    /// The longest time, in microseconds, that the call's thread spins each time before the call.
    #[serde(skip_serializing_if = "is_zero")]
    pub delay_us: u16,
}

fn is_zero(number: &u16) -> bool {
    *number == 0
}

impl CallProperties {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The pseudo-syscalls that the executor implements: the syzlang name, the number of arguments, and
/// the function in the guest's C. Stored scripts hold the index, so only append to this list.
pub(crate) const PSEUDO_CALLS: [(&str, usize, &str); 36] = [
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
    ("syz_mount_disk", 4, "mount_disk"),
    ("syz_mount_nodev", 2, "mount_nodev"),
    ("syz_mount_layers", 3, "mount_layers"),
    ("syz_mount_fuse", 3, "mount_fuse"),
    ("syz_notify_fuse", 4, "notify_fuse"),
    ("syz_remount", 3, "remount"),
    ("syz_cycle_mount", 2, "cycle_mount"),
    ("syz_use_status_files", 3, "use_status_files"),
    ("syz_use_many_names", 4, "use_many_names"),
    ("syz_write_pieces", 5, "write_pieces"),
    ("syz_use_mapping", 4, "use_mapping"),
    ("syz_open_by_handle", 4, "open_by_handle"),
    (CORRUPT_DISK, 4, "corrupt_disk"),
    ("syz_open_major", 3, "open_by_major"),
    ("syz_open_entry", 3, "open_entry"),
    ("syz_io_uring_run", 3, "ring_run"),
    ("syz_io_uring_run_in_thread", 3, "ring_run_in_thread"),
    ("syz_open_pair", 3, "open_pair"),
];
/// The pseudo-syscall that corrupts the disk of the next mount.
pub const CORRUPT_DISK: &str = "syz_corrupt_disk";
pub(crate) const FIRST_PSEUDO: u64 = 1 << 20;

/// The call number that scripts use for a pseudo-syscall, if the executor implements it.
pub fn pseudo_call(name: &str, arguments: usize) -> Option<u64> {
    let at = PSEUDO_CALLS.iter().position(|it| (it.0, it.1) == (name, arguments))?;
    Some(FIRST_PSEUDO + at as u64)
}

/// Whether the call of this name mounts a new file system.
pub fn is_mount(name: &str) -> bool {
    name.starts_with("syz_mount_") || name.split('$').next() == Some("mount")
}

impl Script {
    /// How many calls of the script mount a file system, which takes far longer than other calls.
    pub fn mounts(&self) -> u32 {
        let mounts = |it: &&Call| is_mount(&it.name) || it.pseudo_function() == Some("cycle_mount");
        self.calls.iter().filter(mounts).count() as u32
    }

    /// Whether the script replays network frames, which must be captured while its earlier calls
    /// run.
    pub(crate) fn captures(&self) -> bool {
        self.calls.iter().any(|call| call.pseudo_function() == Some("replay_frame"))
    }

    /// Whether the script may change its memory mappings, which must then be reset after it.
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

    /// The function in the guest's C that implements this call, if it is a pseudo-syscall.
    pub(crate) fn pseudo_function(&self) -> Option<&'static str> {
        Some(PSEUDO_CALLS.get(self.number.checked_sub(FIRST_PSEUDO)? as usize)?.2)
    }

    /// The slots that this call reads.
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
