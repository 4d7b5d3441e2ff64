//! Picks, from descriptions of a whole kernel, the calls that exercise one target.

use std::collections::BTreeSet;

use super::{Content, Descriptions, Library, Meaning, ResourceId, Syscall, Traffic, Type};
use crate::names::{FAMILY_CALL, NETLINK_GENERIC};

/// A resource with this many kinds, as a descriptor has, ties no call to a target.
const KINDS_OF_A_GENERIC: usize = 12;
const ROUNDS: usize = 3;
/// What gives a call that takes any descriptor some to take, and makes them ready.
const COMPANIONS: [&str; 9] = [
    "openat",
    "pipe2",
    "eventfd2",
    "socketpair$unix",
    "socket$inet_udp",
    "epoll_create1",
    "syz_open_dev$loop",
    "write",
    "close",
];

const AF_NETLINK: u64 = 16;

#[derive(PartialEq)]
enum Family {
    Address(u64),
    /// By its protocol.
    Netlink(u64),
    /// Of generic netlink, by its name.
    Generic(Vec<u8>),
}

/// Whether a described path, in which `#` is a digit, can be the other, in which `*` is anything.
fn is_same_file(described: &str, own: &str) -> bool {
    let stem = |path: &'_ str| {
        path.trim_end_matches(|c: char| c.is_ascii_digit() || "#*".contains(c)).to_owned()
    };
    !own.ends_with("**") && stem(described) == stem(own)
}

impl Descriptions {
    fn is_generic(&self, resource: ResourceId) -> bool {
        let kinds =
            (0..self.resources.len()).filter(|it| self.is_kind_of(ResourceId(*it), resource));
        let is_number =
            ["fd", "fd_dir", "pid", "uid", "gid"].contains(&&*self.resources[resource.0].name);
        is_number || self.resources[resource.0].is_chosen || kinds.count() > KINDS_OF_A_GENERIC
    }

    /// What a call makes a socket for, or looks up.
    fn family(&self, call: &Syscall) -> Option<Family> {
        let constant = |at: usize| match self.ty(call.parameters.get(at)?.ty) {
            Type::Integer { meaning: Meaning::Constant(value), .. } => Some(*value),
            _ => None,
        };
        if call.system_call() == FAMILY_CALL
            && let Type::Pointer { target, .. } = self.ty(call.parameters.first()?.ty)
            && let Type::Bytes { content: Content::OneOf(names), .. } = self.ty(*target)
        {
            return Some(Family::Generic(names.first()?.clone()));
        }
        match constant(0).filter(|_| call.system_call().contains("socket"))? {
            AF_NETLINK => constant(2).filter(|it| *it != NETLINK_GENERIC).map(Family::Netlink),
            family => Some(Family::Address(family)),
        }
    }

    /// The calls that remain if those whose paths are `lost` cannot be made.
    pub(super) fn usable(&self, is_lost: impl Fn(&[String]) -> bool) -> Vec<String> {
        let all: Vec<_> = self.calls.iter().map(|call| (call, self.traffic(call, false))).collect();
        let mut calls: Vec<_> =
            all.iter().filter(|(call, _)| !is_lost(&self.paths(call))).collect();
        let is_made = |calls: &mut dyn Iterator<Item = &(&Syscall, Traffic)>,
                       wanted: ResourceId| {
            calls.flat_map(|(_, it)| &it.made).any(|made| self.is_kind_of(*made, wanted))
        };
        loop {
            let before = calls.clone();
            // A descriptor that nothing makes is as good as none. A number can still be guessed.
            let is_there = |it: &ResourceId| {
                !self.is_kind_of(*it, ResourceId::FD)
                    || self.is_generic(*it)
                    || is_made(&mut before.iter().copied(), *it)
            };
            calls.retain(|(_, traffic)| traffic.passed.iter().all(is_there));
            if calls.len() == before.len() {
                return calls.into_iter().map(|(call, _)| call.name.clone()).collect();
            }
        }
    }
}

impl Library {
    /// The calls for a target that defines `syscalls`, and whose own interfaces are `derived`.
    /// It is empty if the library does not describe the target. `is_usable` says which calls the
    /// engine has.
    pub fn select(
        &self,
        syscalls: &[String],
        derived: &Descriptions,
        is_usable: impl Fn(&str, bool) -> bool,
    ) -> Vec<String> {
        let all = self.resolve(true, true).0;
        let calls = all.calls.iter().filter(|call| is_usable(&call.name, call.number.is_some()));
        let calls: Vec<(&Syscall, Traffic)> =
            calls.map(|it| (it, all.traffic(it, false))).collect();
        let (own, paths) = (|| derived.own_calls(), derived.own_paths());
        let families: Vec<Family> = own().filter_map(|call| derived.family(call)).collect();
        let is_entry = |call: &Syscall| {
            let name = call.system_call().trim_start_matches("syz_");
            let opens = |path: &String| paths.iter().any(|own| is_same_file(path, own));
            syscalls.iter().any(|own| own == name)
                || derived.call(name).is_some()
                || call.returns.is_some() && all.paths(call).iter().any(opens)
                || name.starts_with("mount")
                    && own().any(|it| it.system_call() == "mount" && it.variant() == call.variant())
                || all.family(call).is_some_and(|family| families.contains(&family))
        };
        let mut chosen: BTreeSet<usize> =
            (0..calls.len()).filter(|at| is_entry(calls[*at].0)).collect();
        // All of generic netlink shares one kind of socket, and a message has its family inside.
        let lookups = chosen.iter().map(|at| calls[*at].0);
        let ids: Vec<ResourceId> = lookups
            .filter(|it| it.system_call() == FAMILY_CALL)
            .filter_map(|it| it.returns)
            .collect();
        chosen.extend(
            (0..calls.len()).filter(|at| calls[*at].1.used.iter().any(|it| ids.contains(it))),
        );

        for _ in 0..ROUNDS {
            let made: BTreeSet<ResourceId> =
                chosen.iter().flat_map(|at| calls[*at].1.made.clone()).collect();
            let kinds = made.into_iter().flat_map(|made| all.kinds(made)).collect::<BTreeSet<_>>();
            let own: Vec<ResourceId> =
                kinds.into_iter().filter(|it| !all.is_generic(*it)).collect();
            // What comes first is what a call works on.
            let takes = |at: &usize| calls[*at].1.passed.first().is_some_and(|it| own.contains(it));
            chosen.extend((0..calls.len()).filter(takes));
        }
        if chosen.is_empty() {
            return Vec::new();
        }
        let takes_any = chosen.iter().any(|at| calls[*at].1.used.contains(&ResourceId::FD));
        let is_shared = |call: &Syscall| {
            let is_on_own_file =
                own().any(|it| it.system_call() == call.name && it.name != call.name);
            let mounts = derived.calls.iter().any(|it| it.system_call() == "mount");
            is_on_own_file && (mounts || call.name != "ioctl" && call.returns.is_none())
                || takes_any && COMPANIONS.contains(&call.name.as_str())
        };
        chosen.extend((0..calls.len()).filter(|at| is_shared(calls[*at].0)));

        // Each resource that a call cannot do without gets the plainest call that makes it.
        let mut pending: Vec<usize> = chosen.iter().copied().collect();
        while let Some(at) = pending.pop() {
            for wanted in all.traffic(calls[at].0, true).used {
                let makes =
                    |at: &usize| calls[*at].1.made.iter().any(|it| all.is_kind_of(*it, wanted));
                if !chosen.iter().any(makes) {
                    let plainness =
                        |at: &usize| (calls[*at].1.passed.len(), calls[*at].0.name.len());
                    let maker = (0..calls.len()).filter(makes).min_by_key(plainness);
                    pending.extend(maker.filter(|maker| chosen.insert(*maker)));
                }
            }
        }
        chosen.into_iter().map(|at| calls[at].0.name.clone()).collect()
    }
}
