//! Which call to make next: one that works on what the program has, and that gets somewhere.

use abaci_syzlang::{COMPANION, Descriptions, NETLINK_SOCKET, ResourceId, Syscall, Traffic};
use abaci_vm::Part;
use rand::{
    Rng, RngExt,
    seq::{IndexedRandom, IteratorRandom},
};

use super::program::Invocation;

/// After this many runs with no coverage, a call is taken only to serve others.
const RUNS_TO_BE_IDLE: u32 = 40;
const MOST_TRIES: usize = 8;

pub(crate) struct Choice<'a> {
    descriptions: &'a Descriptions,
    /// For each call, by its position.
    traffic: Vec<Traffic>,
    fruitless_runs: Vec<Option<u32>>,
    /// For each resource, the calls that make one and those that are passed just that kind.
    makers: Vec<Vec<usize>>,
    takers: Vec<Vec<usize>>,
    /// The calls that open a path and give a descriptor of no special kind.
    file_openers: Vec<usize>,
    /// For each area of the target, the calls that have reached it.
    reaching: Vec<Vec<usize>>,
    /// The area that the program being made is for.
    pub(crate) focus: Option<usize>,
    /// The calls that send packets or let time pass, in a network. They serve every area.
    traffic_makers: Vec<usize>,
    /// The calls that send a frame through the device of a certain object.
    aimed_senders: Vec<usize>,
}

/// A kind of device that companions make and delete.
#[derive(Clone, Copy)]
pub(super) struct RemovableDevice<'a> {
    pub(super) index: ResourceId,
    pub(super) maker: &'a Syscall,
    pub(super) remover: &'a Syscall,
}

/// Whether a call is one of the executor's own that send or receive a frame.
pub(super) fn passes_frame(name: &str) -> bool {
    name.split('$').next().is_some_and(|it| it.starts_with("syz_") && it.ends_with("_frame"))
}

/// Closing a file, or opening it again, mostly ends or splits a sequence.
pub(crate) fn disrupts(name: &str, before: &[Invocation]) -> bool {
    let opens = ["open", "syz_open", "socket"].iter().any(|it| name.starts_with(it))
        || name.contains("_setup");
    name.starts_with("close") || opens && before.iter().any(|it| it.name == name)
}

fn takes_netlink(descriptions: &Descriptions, traffic: &Traffic) -> bool {
    let mut kinds = traffic.passed.iter().flat_map(|it| descriptions.kinds(*it));
    kinds.any(|it| descriptions.resources[it.0].name == NETLINK_SOCKET)
}

impl<'a> Choice<'a> {
    pub(crate) fn new(descriptions: &'a Descriptions) -> Self {
        let calls = descriptions.calls.iter();
        let traffic: Vec<Traffic> = calls.map(|call| descriptions.traffic(call, false)).collect();
        let mut makers = vec![Vec::new(); descriptions.resources.len()];
        let mut takers = makers.clone();
        for (at, traffic) in traffic.iter().enumerate() {
            let kinds = traffic.made.iter().flat_map(|made| descriptions.kinds(*made));
            kinds.for_each(|kind| makers[kind.0].push(at));
            // A message carries the number of what it is about.
            let named = traffic.used.iter().filter(|it| descriptions.resources[it.0].is_chosen);
            traffic.passed.iter().chain(named).for_each(|taken| takers[taken.0].push(at));
        }
        makers.iter_mut().chain(&mut takers).for_each(Vec::dedup);
        let opens_file = |at: &usize| {
            let call = &descriptions.calls[*at];
            call.returns == Some(ResourceId::FD) && call.system_call().starts_with("open")
        };
        let file_openers = (0..traffic.len()).filter(opens_file).collect();
        let fruitless_runs = vec![Some(0); traffic.len()];
        let is_traffic = |at: &usize| {
            let call = &descriptions.calls[*at];
            descriptions.world.has(Part::Namespace)
                && call.name.ends_with(COMPANION)
                && call.returns.is_none()
                && !takes_netlink(descriptions, &traffic[*at])
        };
        let traffic_makers = (0..traffic.len()).filter(is_traffic).collect();
        let is_aimed = |at: &usize| {
            let call = &descriptions.calls[*at];
            passes_frame(&call.name) && !call.name.ends_with(COMPANION)
        };
        let aimed_senders = (0..traffic.len()).filter(is_aimed).collect();
        let (reaching, focus) = Default::default();
        Self {
            descriptions,
            fruitless_runs,
            traffic,
            makers,
            takers,
            file_openers,
            reaching,
            focus,
            traffic_makers,
            aimed_senders,
        }
    }

    pub(crate) fn note_area(&mut self, name: &str, area: usize) {
        self.reaching.resize(self.reaching.len().max(area + 1), Vec::new());
        if let Some(at) = self.descriptions.named.get(name)
            && let Err(place) = self.reaching[area].binary_search(at)
        {
            self.reaching[area].insert(place, *at);
        }
    }

    /// One of the areas that a call has reached.
    pub(super) fn area_of(&self, name: &str, rng: &mut impl Rng) -> Option<usize> {
        let at = self.descriptions.named.get(name)?;
        let reached = |area: &usize| self.reaching[*area].binary_search(at).is_ok();
        (0..self.reaching.len()).filter(reached).choose(rng)
    }

    /// Whether a chosen resource names an object that some call has to create first.
    pub(crate) fn must_be_made(&self, resource: ResourceId) -> bool {
        let mut makers = self.makers[resource.0].iter();
        self.descriptions.resources[resource.0].special.is_empty()
            || makers.any(|at| self.traffic[*at].made.contains(&resource))
    }

    pub(crate) fn note(&mut self, name: &str, reached: bool) {
        if let Some(at) = self.descriptions.named.get(name) {
            let runs = &mut self.fruitless_runs[*at];
            *runs = runs.filter(|_| !reached).map(|runs| runs.saturating_add(1));
        }
    }

    /// A call that is passed one of the target's own resources may matter to later calls.
    fn is_idle(&self, at: usize) -> bool {
        self.fruitless_runs[at].is_some_and(|runs| runs > RUNS_TO_BE_IDLE)
            && self.traffic[at].passed.iter().all(|passed| *passed == ResourceId::FD)
    }

    pub(crate) fn next(&self, before: &[Invocation], rng: &mut impl Rng) -> Option<&'a Syscall> {
        let calls = &self.descriptions.calls;
        let mut chosen = None;
        for _ in 0..MOST_TRIES {
            let related = if rng.random_ratio(1, 2) { self.related(before, rng) } else { None };
            let at = related.or_else(|| self.unrelated(rng))?;
            chosen = Some(&calls[at]);
            if !(self.is_idle(at) || disrupts(&calls[at].name, before)) || rng.random_ratio(1, 8) {
                break;
            }
        }
        chosen
    }

    /// Calls for other areas do little for a program, if the target has several.
    fn unrelated(&self, rng: &mut impl Rng) -> Option<usize> {
        let focused = self.focus.and_then(|area| self.reaching.get(area));
        let likely = match rng.random_range(0..16) {
            0..=2 => self.traffic_makers.choose(rng),
            3..=14 => focused.and_then(|calls| calls.choose(rng)),
            _ => None,
        };
        let count = self.descriptions.calls.len();
        likely.copied().or_else(|| (count > 0).then(|| rng.random_range(0..count)))
    }

    /// A call that sends a packet, and that can be aimed at what `before` has set up.
    pub(crate) fn sender(&self, before: &[Invocation], rng: &mut impl Rng) -> Option<&'a Syscall> {
        let (calls, aimed) = (&self.descriptions.calls, self.aimed(before));
        let chosen = match rng.random_range(0..6) {
            0..=2 if !aimed.is_empty() => aimed.last(),
            3..=4 if !aimed.is_empty() => aimed.choose(rng),
            // A datagram takes the whole way through routing, IPsec and netfilter.
            0..=2 => self.traffic_makers.iter().find(|at| calls[**at].system_call() == "sendto"),
            _ => self.traffic_makers.choose(rng),
        };
        Some(&calls[*chosen?])
    }

    pub(crate) fn can_aim(&self, before: &[Invocation]) -> bool {
        !self.aimed(before).is_empty()
    }

    /// The senders whose object `before` makes. That of the latest object comes last.
    fn aimed(&self, before: &[Invocation]) -> Vec<usize> {
        let is_ready = |at: &&usize| {
            let mut named = self.traffic[**at]
                .used
                .iter()
                .filter(|it| self.descriptions.resources[it.0].is_chosen);
            named.all(|it| !self.must_be_made(*it) || self.made(*it, before) > 0)
        };
        let mut aimed = Vec::from_iter(self.aimed_senders.iter().filter(is_ready).copied());
        aimed.sort_by_key(|at| {
            let makes = |call| {
                self.traffic[*at]
                    .used
                    .iter()
                    .any(|it| self.made(*it, std::slice::from_ref(call)) > 0)
            };
            before.iter().rposition(makes)
        });
        aimed
    }

    /// A companion called `new_NAME` makes such a device, and `delete_NAME` deletes it.
    pub(super) fn removable_devices(&self) -> Vec<RemovableDevice<'a>> {
        let descriptions = self.descriptions;
        let device = |(maker, traffic): (&'a Syscall, &Traffic)| {
            let name =
                maker.name.strip_prefix("sendto$new_").filter(|it| it.ends_with(COMPANION))?;
            let remover = descriptions.call(&format!("sendto$delete_{name}"))?;
            Some(RemovableDevice { index: *traffic.made.first()?, maker, remover })
        };
        descriptions.calls.iter().zip(&self.traffic).filter_map(device).collect()
    }

    /// Whether a call is a netlink request, which sets up what packets then pass through.
    pub(crate) fn configures(&self, name: &str) -> bool {
        self.descriptions
            .named
            .get(name)
            .is_some_and(|at| takes_netlink(self.descriptions, &self.traffic[*at]))
    }

    /// A call that takes what an earlier one made.
    fn related(&self, before: &[Invocation], rng: &mut impl Rng) -> Option<usize> {
        let earlier = &self.traffic[*self.descriptions.named.get(&before.choose(rng)?.name)?];
        let made = earlier.made.choose(rng).or(earlier.passed.first())?;
        let kinds: Vec<ResourceId> = self.descriptions.kinds(*made).collect();
        let takers = kinds.iter().map(|kind| &self.takers[kind.0]).filter(|it| !it.is_empty());
        takers.collect::<Vec<_>>().choose(rng)?.choose(rng).copied()
    }

    pub(crate) fn maker(&self, wanted: ResourceId, rng: &mut impl Rng) -> Option<&'a Syscall> {
        // Of all descriptors, a plain file's is the one that most calls take.
        if wanted == ResourceId::FD && !self.file_openers.is_empty() && rng.random_ratio(1, 3) {
            return Some(&self.descriptions.calls[*self.file_openers.choose(rng)?]);
        }
        // One that needs nothing else keeps the program short.
        let two = [self.makers[wanted.0].choose(rng)?, self.makers[wanted.0].choose(rng)?];
        let at = two.into_iter().min_by_key(|at| self.traffic[**at].passed.len())?;
        Some(&self.descriptions.calls[*at])
    }

    pub(crate) fn makes_descriptor(&self, name: &str) -> bool {
        let at = self.descriptions.named.get(name);
        let mut made = at.into_iter().flat_map(|at| &self.traffic[*at].made);
        made.any(|made| self.descriptions.is_kind_of(*made, ResourceId::FD))
    }

    /// How many of these calls make a `wanted`.
    pub(crate) fn made(&self, wanted: ResourceId, before: &[Invocation]) -> usize {
        let calls = before.iter().filter_map(|call| self.descriptions.named.get(&call.name));
        let made = calls.flat_map(|at| &self.traffic[*at].made);
        made.filter(|made| self.descriptions.is_kind_of(**made, wanted)).count()
    }

    /// Whether one of the calls is passed a descriptor of a kind that none before it makes.
    pub(crate) fn lacks_resource(&self, calls: &[Invocation]) -> bool {
        let passed = |at: usize| {
            self.descriptions
                .named
                .get(&calls[at].name)
                .into_iter()
                .flat_map(|it| &self.traffic[*it].passed)
        };
        let is_descriptor = |it: &&ResourceId| {
            **it != ResourceId::FD && self.descriptions.is_kind_of(**it, ResourceId::FD)
        };
        (0..calls.len())
            .any(|at| passed(at).filter(is_descriptor).any(|it| self.made(*it, &calls[..at]) == 0))
    }

    /// Whether a call can be made many times over without leaving descriptors behind.
    pub(crate) fn may_repeat(&self, name: &str) -> bool {
        !self.makes_descriptor(name) && !name.starts_with("nanosleep")
    }

    /// Whether a call can be left to another thread, which loses what it makes.
    pub(crate) fn may_race(&self, name: &str) -> bool {
        // The executor's own calls keep state, apart from those that only pass a frame on.
        let is_safe = !name.starts_with("syz_") || passes_frame(name) && !name.contains("replay");
        let at = self.descriptions.named.get(name).filter(|_| is_safe);
        at.is_some_and(|at| !self.traffic[*at].used.is_empty() || self.traffic[*at].made.is_empty())
    }
}
