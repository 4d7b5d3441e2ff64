//! The `abaci` binary as users run it, on a real nats-server, git, QEMU and Linux.

mod attribution;
mod console_logs;
mod failures;
mod grouping;
mod inputs;
mod log;
mod planning;
mod real_attribution;
mod real_identity;
mod real_kernel;
mod real_targets;
mod support;
mod webhook;
