//! The `abaci` binary as users run it, on a real nats-server, git, QEMU and Linux.

mod cli;
mod cluster;
mod kernel;
mod server;
mod support;
