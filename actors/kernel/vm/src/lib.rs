//! Runs programs in QEMU guests that have no way to the host or a network, and reduces those that crash.

mod c_source;
mod guest;
pub mod image;
mod kvm;
mod leaks;
mod library;
mod machine;
mod protocol;
mod qemu;
mod reduce;
mod script;
mod world;

pub use c_source::c_source;
pub use guest::{Down, Guest, NoBoot, Patience};
pub use kvm::kvm_works;
pub use leaks::Leak;
pub use machine::{Accelerator, Machine, Share};
pub use protocol::{Collect, Comparison, PROTOCOL, Trace};
pub use reduce::{reduce, reduce_programs};
pub use script::{
    Call, DATA, DATA_SIZE, Load, MAPS_SIZE, Manner, SLOTS, Script, Store, Value, pseudo_call,
};
pub use world::{Part, World};
