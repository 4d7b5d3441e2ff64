//! Picks, from descriptions of a whole kernel, the calls that exercise one target.

use std::collections::BTreeSet;

use abaci_vm::is_mount;

use super::{Content, Descriptions, Library, Meaning, ResourceId, ResourceUse, Syscall, Type};
use crate::names::{FAMILY_CALL, NETLINK_GENERIC};

/// A resource with more subtypes than this, such as `fd`, is too general to tie a call to a target.
const MAX_SUBTYPES_OF_SPECIFIC_RESOURCE: usize = 12;
/// How many times the selection grows by the calls that take a resource which it creates.
const EXPANSION_ROUNDS: usize = 3;
/// Calls that create file descriptors and make them ready. They are added when a selected call
/// accepts any descriptor.
const DESCRIPTOR_CALLS: [&str; 9] = [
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

const MOUNT_OF_SEED: &str = "syz_mount_image";
const SEND_FRAME: &str = "syz_emit_ethernet";

const AF_NETLINK: u64 = 16;

#[derive(PartialEq)]
enum Family {
    Address(u64),
    /// A netlink family, identified by its protocol number.
    Netlink(u64),
    /// A generic netlink family, identified by its name.
    Generic(Vec<u8>),
}

/// Whether two paths can name the same file. In `described`, `#` stands for a digit. In `own`, `*`
/// stands for anything.
fn is_same_file(described: &str, own: &str) -> bool {
    let stem = |path: &'_ str| {
        path.trim_end_matches(|c: char| c.is_ascii_digit() || "#*".contains(c)).to_owned()
    };
    !own.ends_with("**") && stem(described) == stem(own)
}

impl Descriptions {
    fn is_generic(&self, resource: ResourceId) -> bool {
        let subtypes =
            (0..self.resources.len()).filter(|it| self.is_kind_of(ResourceId(*it), resource));
        let is_number =
            ["fd", "fd_dir", "pid", "uid", "gid"].contains(&&*self.resources[resource.0].name);
        is_number
            || self.resources[resource.0].is_chosen
            || subtypes.count() > MAX_SUBTYPES_OF_SPECIFIC_RESOURCE
    }

    fn ioctl_command(&self, call: &Syscall) -> Option<u64> {
        match self.ty(call.parameters.get(1).filter(|_| call.system_call() == "ioctl")?.ty) {
            Type::Integer { meaning: Meaning::Constant(value), .. } => Some(*value),
            _ => None,
        }
    }

    /// The family for which a call creates a socket, or whose generic netlink id it looks up.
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

    /// Adds the simplest calls that create the resources which the chosen calls lack.
    ///
    /// syzkaller disables a call if it cannot create one of that call's resources, even one that
    /// only a rare option uses. So a maker counts only once its own resources can be created.
    fn add_makers(&self, calls: &[(&Syscall, ResourceUse)], chosen: &mut BTreeSet<usize>) {
        let (mut available, mut hopeless) = (BTreeSet::new(), BTreeSet::new());
        // syzkaller mounts only the images of its seeds, so it never makes such a call for a resource.
        let can_make = |at: &usize| !calls[*at].0.name.starts_with(MOUNT_OF_SEED);
        // A resource that comes back only in one option of a union does not count as created.
        let made = Vec::from_iter(calls.iter().map(|it| self.resource_use(it.0, true).made));
        let made = |at: usize| made[at].iter().flat_map(|it| self.ancestors(*it));
        loop {
            let lacking = |at: usize| calls[at].1.used.iter().filter(|it| !available.contains(*it));
            let ready = chosen.iter().filter(|at| can_make(at) && lacking(**at).next().is_none());
            let more = BTreeSet::from_iter(ready.flat_map(|at| made(*at)));
            if more.len() > available.len() {
                available = more;
                continue;
            }
            let makers = |wanted: ResourceId| {
                (0..calls.len()).filter(can_make).filter(move |at| made(*at).any(|it| it == wanted))
            };
            // A resource that a chosen call would make may only be waiting for another resource.
            let wanted = chosen.iter().flat_map(|at| lacking(*at).copied());
            let wanted = BTreeSet::from_iter(wanted.filter(|it| !hopeless.contains(it)));
            let has_maker = |it: &ResourceId| chosen.iter().any(|at| made(*at).any(|m| m == *it));
            let Some(wanted) = wanted.into_iter().min_by_key(has_maker) else { return };
            let complexity = |at: &usize| {
                (!calls[*at].0.is_helper, lacking(*at).count(), calls[*at].0.name.len())
            };
            match makers(wanted).min_by_key(complexity) {
                Some(maker) if chosen.insert(maker) => {}
                _ => hopeless.extend([wanted]),
            }
        }
    }

    /// Returns the calls that are still usable after dropping each call whose paths satisfy
    /// `is_lost`.
    pub(super) fn usable(&self, is_lost: impl Fn(&[String]) -> bool) -> Vec<String> {
        let all: Vec<_> =
            self.calls.iter().map(|call| (call, self.resource_use(call, false))).collect();
        let mut calls: Vec<_> =
            all.iter().filter(|(call, _)| !is_lost(&self.paths(call))).collect();
        let is_made = |calls: &mut dyn Iterator<Item = &(&Syscall, ResourceUse)>,
                       wanted: ResourceId| {
            calls.flat_map(|(_, it)| &it.made).any(|made| self.is_kind_of(*made, wanted))
        };
        loop {
            let before = calls.clone();
            // Drop a call that takes a descriptor which no call creates. Other resources are plain
            // numbers, which the fuzzer can still guess.
            let is_there = |it: &ResourceId| {
                !self.is_kind_of(*it, ResourceId::FD)
                    || self.is_generic(*it)
                    || is_made(&mut before.iter().copied(), *it)
            };
            calls.retain(|(_, resource_use)| resource_use.passed.iter().all(is_there));
            if calls.len() == before.len() {
                return calls.into_iter().map(|(call, _)| call.name.clone()).collect();
            }
        }
    }
}

impl Library {
    /// Selects the calls for a target that defines `syscalls` and has the `derived` interfaces. The
    /// result is empty if the library does not describe the target. `is_usable` is given a call's
    /// name and whether the built-in engine can make it, and says whether it may be selected.
    pub fn select(
        &self,
        syscalls: &[String],
        derived: &Descriptions,
        is_usable: impl Fn(&str, bool) -> bool,
    ) -> Vec<String> {
        let all = self.resolve(true, true).0;
        let calls = all.calls.iter().filter(|call| is_usable(&call.name, call.number.is_some()));
        let calls: Vec<(&Syscall, ResourceUse)> =
            calls.map(|it| (it, all.resource_use(it, false))).collect();
        let (own, paths) = (|| derived.target_calls(), derived.target_paths());
        let families: Vec<Family> = own().filter_map(|call| derived.family(call)).collect();
        let is_entry = |call: &Syscall| {
            let name = call.system_call().trim_start_matches("syz_");
            let opens = |path: &String| paths.iter().any(|own| is_same_file(path, own));
            syscalls.iter().any(|own| own == name)
                || derived.call(name).is_some()
                || call.returns.is_some() && all.paths(call).iter().any(opens)
                || name.starts_with("mount")
                    && own().any(|it| is_mount(&it.name) && it.variant() == call.variant())
                || all.family(call).is_some_and(|family| families.contains(&family))
        };
        let mut chosen: BTreeSet<usize> =
            (0..calls.len()).filter(|at| is_entry(calls[*at].0)).collect();
        // All generic netlink families share one socket type, so select messages by the family id
        // that they contain.
        let lookups = chosen.iter().map(|at| calls[*at].0);
        let ids: Vec<ResourceId> = lookups
            .filter(|it| it.system_call() == FAMILY_CALL)
            .filter_map(|it| it.returns)
            .collect();
        chosen.extend(
            (0..calls.len()).filter(|at| calls[*at].1.used.iter().any(|it| ids.contains(it))),
        );

        for _ in 0..EXPANSION_ROUNDS {
            let made: BTreeSet<ResourceId> =
                chosen.iter().flat_map(|at| calls[*at].1.made.clone()).collect();
            let kinds =
                made.into_iter().flat_map(|made| all.ancestors(made)).collect::<BTreeSet<_>>();
            let own: Vec<ResourceId> =
                kinds.into_iter().filter(|it| !all.is_generic(*it)).collect();
            // A call's first resource parameter is the object that it operates on.
            let takes = |at: &usize| calls[*at].1.passed.first().is_some_and(|it| own.contains(it));
            chosen.extend((0..calls.len()).filter(takes));
        }
        if chosen.is_empty() {
            return Vec::new();
        }
        let takes_any = chosen.iter().any(|at| calls[*at].1.used.contains(&ResourceId::FD));
        let mounts = derived.calls.iter().any(|it| is_mount(&it.name));
        let commands: BTreeSet<u64> = own().filter_map(|it| derived.ioctl_command(it)).collect();
        // The calls for a file system's files accept any descriptor, so no resource leads to them.
        let is_for_files = |(call, resources): &(&Syscall, ResourceUse)| {
            let is_own = match call.system_call() {
                "ioctl" => all.ioctl_command(call).is_some_and(|it| commands.contains(&it)),
                "read" | "write" => false,
                name => call.returns.is_none() && own().any(|it| it.system_call() == name),
            };
            is_own && resources.passed.first().is_some_and(|it| *it == ResourceId::FD)
        };
        chosen.extend((0..calls.len()).filter(|at| mounts && is_for_files(&calls[*at])));
        let sends_frames = derived.calls.iter().any(|it| it.system_call().ends_with("_frame"));
        let is_shared = |call: &Syscall| {
            let is_on_own_file =
                own().any(|it| it.system_call() == call.name && it.name != call.name);
            is_on_own_file && (mounts || call.name != "ioctl" && call.returns.is_none())
                || takes_any && DESCRIPTOR_CALLS.contains(&call.name.as_str())
                || call.name == SEND_FRAME && sends_frames
        };
        chosen.extend((0..calls.len()).filter(|at| is_shared(calls[*at].0)));

        all.add_makers(&calls, &mut chosen);
        chosen.into_iter().map(|at| calls[at].0.name.clone()).collect()
    }
}
