//! Chooses a program's next call, preferring calls that use the program's resources and that reach
//! the target.

use abaci_syzlang::{COMPANION, Descriptions, NETLINK_SOCKET, ResourceId, ResourceUse, Syscall};
use abaci_vm::{Part, is_mount};
use rand::{
    Rng, RngExt,
    seq::{IndexedRandom, IteratorRandom},
};

use crate::{file_systems::has_mount, program::Invocation};

/// After this many runs with no coverage, a call is chosen mostly just to make resources for
/// others.
const MAX_FRUITLESS_RUNS: u32 = 40;
const MAX_TRIES: usize = 8;
const STATELESS: [&str; 3] = ["syz_use_many_names", "syz_write_pieces", "syz_use_mapping"];

pub(crate) struct Choice<'a> {
    descriptions: &'a Descriptions,
    /// The resources that each call makes and uses, by call index.
    resource_use: Vec<ResourceUse>,
    pub(super) record: CallRecord,
    /// For each resource type, the calls that make one.
    makers: Vec<Vec<usize>>,
    /// For each resource type, the calls that take exactly that type.
    takers: Vec<Vec<usize>>,
    /// The calls that open a path and return a plain file descriptor.
    file_openers: Vec<usize>,
    /// The area that the program being generated should reach.
    pub(crate) focus: Option<usize>,
    /// The calls that send packets or wait, in a network world. They are useful for every area.
    traffic_makers: Vec<usize>,
    /// The calls that send a frame through the device of a specific object, such as a qdisc.
    aimed_senders: Vec<usize>,
}

/// What each call has reached so far.
#[derive(Default)]
pub(super) struct CallRecord {
    /// How often each call has run, until it first reaches the target.
    fruitless_runs: Vec<Option<u32>>,
    /// For each area of the target, the calls that have reached it.
    reaching: Vec<Vec<usize>>,
}

/// A kind of network device that companion calls can create and delete.
#[derive(Clone, Copy)]
pub(super) struct RemovableDevice<'a> {
    pub(super) index: ResourceId,
    pub(super) maker: &'a Syscall,
    pub(super) remover: &'a Syscall,
}

/// Whether a call is a pseudo-syscall that sends or receives a frame.
pub(super) fn passes_frame(name: &str) -> bool {
    name.split('$').next().is_some_and(|it| it.starts_with("syz_") && it.ends_with("_frame"))
}

/// Whether a call closes a file, opens one again or mounts a second file system, which mostly
/// breaks up a useful sequence.
pub(crate) fn disrupts(name: &str, before: &[Invocation]) -> bool {
    if has_mount(before) {
        return is_mount(name) || is_for_other_mount(name, before);
    }
    let opens = ["open", "syz_open", "socket"].iter().any(|it| name.starts_with(it))
        || name.contains("_setup");
    name.starts_with("close") || opens && before.iter().any(|it| it.name == name)
}

/// Whether a call mounts again with the options of a file system that the program has not mounted.
fn is_for_other_mount(name: &str, before: &[Invocation]) -> bool {
    let Some(("syz_remount" | "syz_cycle_mount", kind)) = name.split_once('$') else {
        return false;
    };
    !before.iter().any(|it| is_mount(&it.name) && it.name.split('$').nth(1) == Some(kind))
}

fn takes_netlink(descriptions: &Descriptions, resource_use: &ResourceUse) -> bool {
    let mut kinds = resource_use.passed.iter().flat_map(|it| descriptions.ancestors(*it));
    kinds.any(|it| descriptions.resources[it.0].name == NETLINK_SOCKET)
}

impl<'a> Choice<'a> {
    pub(crate) fn new(descriptions: &'a Descriptions) -> Self {
        let calls = descriptions.calls.iter();
        let resource_use: Vec<ResourceUse> =
            calls.map(|call| descriptions.resource_use(call, false)).collect();
        let mut makers = vec![Vec::new(); descriptions.resources.len()];
        let mut takers = makers.clone();
        for (at, resource_use) in resource_use.iter().enumerate() {
            let kinds = resource_use.made.iter().flat_map(|made| descriptions.ancestors(*made));
            kinds.for_each(|kind| makers[kind.0].push(at));
            // A call also takes the objects whose ids are inside its message.
            let named =
                resource_use.used.iter().filter(|it| descriptions.resources[it.0].is_chosen);
            resource_use.passed.iter().chain(named).for_each(|taken| takers[taken.0].push(at));
        }
        makers.iter_mut().chain(&mut takers).for_each(Vec::dedup);
        let opens_file = |at: &usize| {
            let call = &descriptions.calls[*at];
            call.returns == Some(ResourceId::FD) && call.system_call().starts_with("open")
        };
        let file_openers = (0..resource_use.len()).filter(opens_file).collect();
        let fruitless_runs = vec![Some(0); resource_use.len()];
        let is_traffic = |at: &usize| {
            let call = &descriptions.calls[*at];
            descriptions.world.has(Part::Namespace)
                && call.name.ends_with(COMPANION)
                && call.returns.is_none()
                && !takes_netlink(descriptions, &resource_use[*at])
        };
        let traffic_makers = (0..resource_use.len()).filter(is_traffic).collect();
        let is_aimed = |at: &usize| {
            let call = &descriptions.calls[*at];
            passes_frame(&call.name) && !call.name.ends_with(COMPANION)
        };
        let aimed_senders = (0..resource_use.len()).filter(is_aimed).collect();
        let (reaching, focus) = Default::default();
        Self {
            descriptions,
            record: CallRecord { fruitless_runs, reaching },
            resource_use,
            makers,
            takers,
            file_openers,
            focus,
            traffic_makers,
            aimed_senders,
        }
    }

    pub(crate) fn note_area(&mut self, name: &str, area: usize) {
        self.record.reaching.resize(self.record.reaching.len().max(area + 1), Vec::new());
        if let Some(at) = self.descriptions.index_by_name.get(name)
            && let Err(place) = self.record.reaching[area].binary_search(at)
        {
            self.record.reaching[area].insert(place, *at);
        }
    }

    /// A random area among those that the call has reached.
    pub(super) fn area_of(&self, name: &str, rng: &mut impl Rng) -> Option<usize> {
        let at = self.descriptions.index_by_name.get(name)?;
        let reached = |area: &usize| self.record.reaching[*area].binary_search(at).is_ok();
        (0..self.record.reaching.len()).filter(reached).choose(rng)
    }

    /// Whether a resource whose value the program picks names an object that a call must create
    /// first.
    pub(crate) fn must_be_made(&self, resource: ResourceId) -> bool {
        let mut makers = self.makers[resource.0].iter();
        self.descriptions.resources[resource.0].special.is_empty()
            || makers.any(|at| self.resource_use[*at].made.contains(&resource))
    }

    pub(crate) fn note(&mut self, name: &str, reached: bool) {
        if let Some(at) = self.descriptions.index_by_name.get(name) {
            let runs = &mut self.record.fruitless_runs[*at];
            *runs = runs.filter(|_| !reached).map(|runs| runs.saturating_add(1));
        }
    }

    /// Whether a call never reaches the target. A call that takes a resource other than a plain
    /// descriptor is exempt, because it may matter to later calls.
    fn is_useless(&self, at: usize) -> bool {
        self.record.fruitless_runs[at].is_some_and(|runs| runs > MAX_FRUITLESS_RUNS)
            && self.resource_use[at].passed.iter().all(|passed| *passed == ResourceId::FD)
    }

    pub(crate) fn next(&self, before: &[Invocation], rng: &mut impl Rng) -> Option<&'a Syscall> {
        let calls = &self.descriptions.calls;
        let mut chosen = None;
        for _ in 0..MAX_TRIES {
            let related = if rng.random_ratio(1, 2) { self.related(before, rng) } else { None };
            let at = related.or_else(|| self.unrelated(rng))?;
            chosen = Some(&calls[at]);
            if !(self.is_useless(at) || disrupts(&calls[at].name, before)) || rng.random_ratio(1, 8)
            {
                break;
            }
        }
        chosen
    }

    /// Picks a call regardless of the earlier calls. It prefers calls that have reached the focus
    /// area, because calls for other areas help the program little.
    fn unrelated(&self, rng: &mut impl Rng) -> Option<usize> {
        let focused = self.focus.and_then(|area| self.record.reaching.get(area));
        let likely = match rng.random_range(0..16) {
            0..=2 => self.traffic_makers.choose(rng),
            3..=14 => focused.and_then(|calls| calls.choose(rng)),
            _ => None,
        };
        let count = self.descriptions.calls.len();
        likely.copied().or_else(|| (count > 0).then(|| rng.random_range(0..count)))
    }

    /// Picks a call that sends a packet, preferably through an object that `before` has set up.
    pub(crate) fn sender(&self, before: &[Invocation], rng: &mut impl Rng) -> Option<&'a Syscall> {
        let (calls, aimed) = (&self.descriptions.calls, self.aimed(before));
        let chosen = match rng.random_range(0..6) {
            0..=2 if !aimed.is_empty() => aimed.last(),
            3..=4 if !aimed.is_empty() => aimed.choose(rng),
            // A datagram goes all the way through routing, IPsec and netfilter.
            0..=2 => self.traffic_makers.iter().find(|at| calls[**at].system_call() == "sendto"),
            _ => self.traffic_makers.choose(rng),
        };
        Some(&calls[*chosen?])
    }

    pub(crate) fn can_aim(&self, before: &[Invocation]) -> bool {
        !self.aimed(before).is_empty()
    }

    /// The frame senders whose objects `before` creates. The sender for the newest object comes
    /// last.
    fn aimed(&self, before: &[Invocation]) -> Vec<usize> {
        let is_ready = |at: &&usize| {
            let mut named = self.resource_use[**at]
                .used
                .iter()
                .filter(|it| self.descriptions.resources[it.0].is_chosen);
            named.all(|it| !self.must_be_made(*it) || self.made(*it, before) > 0)
        };
        let mut aimed = Vec::from_iter(self.aimed_senders.iter().filter(is_ready).copied());
        aimed.sort_by_key(|at| {
            let makes = |call| {
                self.resource_use[*at]
                    .used
                    .iter()
                    .any(|it| self.made(*it, std::slice::from_ref(call)) > 0)
            };
            before.iter().rposition(makes)
        });
        aimed
    }

    /// Finds the pairs of companion calls `sendto$new_NAME` and `sendto$delete_NAME`.
    pub(super) fn removable_devices(&self) -> Vec<RemovableDevice<'a>> {
        let descriptions = self.descriptions;
        let device = |(maker, resource_use): (&'a Syscall, &ResourceUse)| {
            let name =
                maker.name.strip_prefix("sendto$new_").filter(|it| it.ends_with(COMPANION))?;
            let remover = descriptions.call(&format!("sendto$delete_{name}"))?;
            Some(RemovableDevice { index: *resource_use.made.first()?, maker, remover })
        };
        descriptions.calls.iter().zip(&self.resource_use).filter_map(device).collect()
    }

    /// Whether a call is a netlink request, which configures the code that packets later pass
    /// through.
    pub(crate) fn configures(&self, name: &str) -> bool {
        self.descriptions
            .index_by_name
            .get(name)
            .is_some_and(|at| takes_netlink(self.descriptions, &self.resource_use[*at]))
    }

    /// Picks a call that takes a resource which an earlier call made or used.
    fn related(&self, before: &[Invocation], rng: &mut impl Rng) -> Option<usize> {
        let earlier =
            &self.resource_use[*self.descriptions.index_by_name.get(&before.choose(rng)?.name)?];
        let made = earlier.made.choose(rng).or(earlier.passed.first())?;
        let kinds: Vec<ResourceId> = self.descriptions.ancestors(*made).collect();
        let takers = kinds.iter().map(|kind| &self.takers[kind.0]).filter(|it| !it.is_empty());
        takers.collect::<Vec<_>>().choose(rng)?.choose(rng).copied()
    }

    pub(crate) fn maker(&self, wanted: ResourceId, rng: &mut impl Rng) -> Option<&'a Syscall> {
        // Most calls that take any descriptor expect a plain file, so those are preferred.
        if wanted == ResourceId::FD && !self.file_openers.is_empty() && rng.random_ratio(1, 3) {
            return Some(&self.descriptions.calls[*self.file_openers.choose(rng)?]);
        }
        // Of two random candidates, the one with fewer inputs keeps the program shorter.
        let two = [self.makers[wanted.0].choose(rng)?, self.makers[wanted.0].choose(rng)?];
        let at = two.into_iter().min_by_key(|at| self.resource_use[**at].passed.len())?;
        Some(&self.descriptions.calls[*at])
    }

    pub(crate) fn makes_descriptor(&self, name: &str) -> bool {
        let at = self.descriptions.index_by_name.get(name);
        let mut made = at.into_iter().flat_map(|at| &self.resource_use[*at].made);
        made.any(|made| self.descriptions.is_kind_of(*made, ResourceId::FD))
    }

    /// How many resources of the type `wanted` the calls in `before` make.
    pub(crate) fn made(&self, wanted: ResourceId, before: &[Invocation]) -> usize {
        let calls =
            before.iter().filter_map(|call| self.descriptions.index_by_name.get(&call.name));
        let made = calls.flat_map(|at| &self.resource_use[*at].made);
        made.filter(|made| self.descriptions.is_kind_of(**made, wanted)).count()
    }

    /// Whether any call takes a specific type of descriptor that no earlier call makes.
    pub(crate) fn lacks_resource(&self, calls: &[Invocation]) -> bool {
        let passed = |at: usize| {
            self.descriptions
                .index_by_name
                .get(&calls[at].name)
                .into_iter()
                .flat_map(|it| &self.resource_use[*it].passed)
        };
        let is_descriptor = |it: &&ResourceId| {
            **it != ResourceId::FD && self.descriptions.is_kind_of(**it, ResourceId::FD)
        };
        (0..calls.len())
            .any(|at| passed(at).filter(is_descriptor).any(|it| self.made(*it, &calls[..at]) == 0))
    }

    /// Whether a call can be repeated many times without leaking descriptors or sleeping.
    pub(crate) fn may_repeat(&self, name: &str) -> bool {
        !self.makes_descriptor(name) && !name.starts_with("nanosleep")
    }

    /// Whether a call can run on another thread, where the resources that it makes are lost.
    pub(crate) fn may_race(&self, name: &str) -> bool {
        // Pseudo-syscalls keep state and are not thread-safe, except those that only pass a frame
        // on or work on files.
        let is_safe = !name.starts_with("syz_")
            || passes_frame(name) && !name.contains("replay")
            || STATELESS.iter().any(|it| name.starts_with(it));
        let at = self.descriptions.index_by_name.get(name).filter(|_| is_safe);
        at.is_some_and(|at| {
            !self.resource_use[*at].used.is_empty() || self.resource_use[*at].made.is_empty()
        })
    }
}
