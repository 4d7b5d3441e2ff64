//! Integration tests. They run the `abaci` binary as users do, with a real nats-server, git, QEMU
//! and Linux.

mod cli;
mod cluster;
mod kernel;
mod server;
mod support;
