//! A program with its types gone: system calls, and the memory that they are given.
//!
//! The executor, the reducer and the C reproducer all work from this, so they agree on what a
//! program does. Scripts are stored as the triggers of crashes, so the format only grows.

use serde::{Deserialize, Serialize};

/// Where a program's memory is mapped: far above the first gigabyte, in which a static program's
/// heap and thread-local storage start at a random place.
pub const DATA: u64 = 0x2000_0000_0000;
pub const DATA_SIZE: u64 = 4 << 20;
/// How many results a program can keep.
pub const SLOTS: u32 = 256;

/// Each slot starts as all ones, and the files that a script opened are closed after it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub calls: Vec<Call>,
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
