//! Runs programs in QEMU guests that have no network and no disk, and reduces those that crash.

mod c_source;
mod guest;
pub mod image;
mod protocol;
mod qemu;
mod reduce;
mod script;

pub use c_source::c_source;
pub use guest::{Down, Guest, NoBoot, Patience};
pub use protocol::{Collect, Comparison, Trace};
pub use qemu::Machine;
pub use reduce::reduce;
pub use script::{Call, DATA, DATA_SIZE, Load, SLOTS, Script, Store, Value};
