//! The part of a stack that says something of a defect, and how far two such parts agree.

/// The starts of the names of the kernel's ways in to any subsystem. What calls them is the same
/// for every defect.
const ENTRIES: &str = "vfs_read vfs_write vfs_ioctl ksys_ x64_sys_call do_syscall entry_ el0 invoke_syscall \
    do_vfs_ioctl do_iter_ do_loop_readv new_sync_ full_proxy_ proc_reg_ kernfs_fop_ sysfs_kf_ seq_read \
    fput ret_from_ kthread worker_thread call_timer_fn hrtimer_run do_one_initcall init_module kunit_try_run";
/// Those that run what was queued earlier.
const DEFERRED: &str =
    "rcu_do_batch rcu_core rcu_process_callbacks process_one_work process_scheduled";
/// Words in the names of functions that free whatever their caller tells them to.
const DESTRUCTORS: [&str; 10] =
    ["free", "kfree", "put", "drop", "release", "destroy", "destruct", "dtor", "unref", "dispose"];
/// How many frames in a row one build may have inlined and another not.
const MOST_INLINED: usize = 2;
/// Two paths that agree this far are one, however they were reached.
const DEPTH: usize = 3;

/// Innermost first.
#[derive(Debug, Default)]
pub(super) struct Path<'a>(pub(super) Vec<&'a str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Agreement {
    Apart,
    /// The first function, but not its caller.
    Top,
    /// Also the caller, but not what called that.
    Caller,
    Whole,
}

/// Without what differs between architectures and releases.
fn plain(function: &str) -> &str {
    let name = function.trim_start_matches('_').trim_end_matches("_noprof");
    let wrappers = ["x64_", "ia32_", "arm64_", "se_", "do_"];
    let call =
        wrappers.iter().filter_map(|it| name.strip_prefix(it)).find(|it| it.starts_with("sys_"));
    call.filter(|it| *it != "sys_call").unwrap_or(name)
}

fn is_among(names: &str, function: &str) -> bool {
    names.split(' ').any(|start| function.starts_with(start))
}

pub(super) fn is_entry(function: &str) -> bool {
    is_among(ENTRIES, function) || is_among(DEFERRED, function)
}

pub(super) fn is_destructor(function: &str) -> bool {
    function.split('_').any(|word| DESTRUCTORS.contains(&word))
}

/// The first word of a name, which by custom is its driver's or subsystem's.
pub(super) fn family(function: &str) -> &str {
    function.split('_').next().unwrap_or(function)
}

impl<'a> Path<'a> {
    /// As far as the way in. A system call counts only if the stack starts in it.
    pub(super) fn of(stack: &'a [String]) -> Self {
        let names = stack.iter().map(|it| plain(it)).enumerate();
        let own =
            names.take_while(|(at, it)| !is_entry(it) && (*at == 0 || !it.starts_with("sys_")));
        let mut own: Vec<&str> = own.map(|(_, it)| it).collect();
        own.dedup();
        Self(own)
    }

    /// It has at least the function of the title.
    pub(super) fn of_fault(stack: &'a [String]) -> Self {
        let path = Self::of(stack);
        if path.0.is_empty() {
            Self(Vec::from_iter(stack.first().map(|it| plain(it))))
        } else {
            path
        }
    }

    /// A callback frees what another function gave up, so the path goes on in that one.
    pub(super) fn of_free(freed: &'a [String], queued: &'a [String]) -> Self {
        let mut path = Self::of(freed);
        let entry = freed.iter().map(|it| plain(it)).find(|it| is_entry(it));
        if entry.is_some_and(|it| is_among(DEFERRED, it)) {
            path.0.extend(Self::of(queued).0);
        }
        path
    }

    pub(super) fn top(&self) -> Option<&'a str> {
        self.0.first().copied()
    }

    /// The functions through which an object is freed, up to the one that chose to.
    pub(super) fn free_site(&self) -> &[&'a str] {
        let helpers = self.0.iter().take_while(|it| is_destructor(it)).count();
        &self.0[..self.0.len().min(helpers + 1)]
    }

    /// Whether the first `depth` functions of the two are the same, as far as both go.
    pub(super) fn agrees(&self, other: &Self, depth: usize, may_inline: bool) -> bool {
        // Each of `short` is in `long`, in order and with few between.
        let within = |short: &[&str], long: &[&str]| {
            let mut rest = long;
            short.iter().take(depth).all(|name| {
                let found = rest.iter().take(MOST_INLINED + 1).position(|it| it == name);
                rest = &rest[found.map_or(0, |at| at + 1)..];
                found.is_some()
            })
        };
        let (a, b) = (&self.0, &other.0);
        let is_known = !a.is_empty() && !b.is_empty();
        is_known
            && (a.iter().zip(b).take(depth).all(|(a, b)| a == b)
                || may_inline && (within(a, b) || within(b, a)))
    }

    pub(super) fn agreement(&self, other: &Self, may_inline: bool) -> Agreement {
        if self.agrees(other, DEPTH, may_inline) {
            Agreement::Whole
        } else if self.top().is_none() || self.top() != other.top() {
            Agreement::Apart
        } else if self.agrees(other, 2, may_inline) {
            Agreement::Caller
        } else {
            Agreement::Top
        }
    }
}

impl std::fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0[..self.0.len().min(DEPTH)].join(" < "))
    }
}
