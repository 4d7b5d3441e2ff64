//! The `abaci` binary as users run it, on a real nats-server, git, QEMU and Linux.

mod attribution;
mod console_logs;
mod failures;
mod forge;
mod grouping;
mod inputs;
mod log;
mod operation;
mod patterns;
mod planning;
mod real_attribution;
mod real_identity;
mod real_kernel;
mod real_repair;
mod real_targets;
mod real_verification;
mod repair;
mod scripted;
mod support;
mod team;
mod webhook;
