//! Stack traces, and where in one the code at fault begins.

use std::sync::LazyLock;

use regex::Regex;

use crate::regex;

const DEEPEST: usize = 32;

/// Functions that report, check, lock, allocate or copy for a caller, who is the one at fault.
/// Each is a pattern for a whole name, less its leading underscores.
const HELPERS: &[&str] = &[
    // Reporting.
    r"dump_\w+|show_stack|v?panic|print_\w+|report_bug|warn|warn_slowpath\w*|check_panic_on_warn",
    r"handle_bug|die\w*|do_trap|do_error_trap|(asm_)?exc_\w+|(asm_)?sysvec_\w+|stack_trace_\w+|save_stack",
    // Sanitizers and other checks.
    r"(asan|kasan|kmsan|msan|kcsan|tsan|kfence|ubsan|sanitizer|kmemleak)_\w+|check_(memory_region|(slab|page)_allocation)|handle_overflow",
    r"list_\w+_valid\w*|refcount_\w+|debug_\w+|fortify_\w+|usercopy_abort|check_\w*object\w*|stack_chk_fail",
    r"might_(sleep|resched|fault|alloc)|schedule_bug|lockdep_\w+|check_(prev_add|noncircular|deadlock)",
    r"validate_chain|mark_lock|lock_(acquire|release)|spin_bug",
    // Locks and sleeps.
    r"(do_)?raw_(spin|read|write)_\w+|mutex_\w+|(down|up)(_(read|write|interruptible|killable)\w*)?|rwsem_\w+",
    r"(io_)?schedule(_timeout\w*|_preempt_disabled)?|msleep\w*|usleep_range\w*|wait_for_(common|completion\w*)",
    // Memory.
    r"(k|kv|v)[mzc]alloc\w*|kv?realloc\w*|(k|kv|v)free(_sensitive|_const)?|kmem_cache_\w+|slab_\w+|kmemdup\w*",
    r"kstrn?dup|kv?asprintf|v?memdup_user\w*|(alloc|free|get_free)_pages\w*",
    r"mem(cpy|set|move|cmp|chr)(_\w+)?|str(n?len|[nls]?cpy|[nl]?cat|n?cmp|r?chr|str|sep)|sized_strscpy",
    r"copy_(from|to)_(user|iter)|copy_user_\w+|rep_(movs|stos)_\w+|clear_user\w*|(get|put)_user_\d",
    r"v?(sc?n|s)printf|string(_nocheck)?|v?printk\w*|seq_v?printf",
];

static HELPER: LazyLock<Regex> = LazyLock::new(|| regex(&format!("^_*(?:{})$", HELPERS.join("|"))));
/// A frame that the unwinder is sure of, or an inlined one in a symbolised report.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^[\s>]*(?:RIP: 0010:|pc : |\[<\w+>\] )?([[:alpha:]_]\w*)(?:[\w.]*\+0x\w+/0x|\s+\S+:\d+ \[inline\])",
    )
});

pub(crate) fn is_trace_heading(line: &str) -> bool {
    // Lockdep's "stack backtrace:" only announces a call trace.
    ["Call Trace:", "Call trace:", "  backtrace"].iter().any(|heading| line.contains(heading))
}

fn frame(line: &str) -> Option<&str> {
    Some(FRAME.captures(line)?.get(1)?.as_str())
}

/// The stack of the fault: the instruction pointer, if it is given, and the first call trace.
pub(crate) fn faulting(body: &[String]) -> Vec<String> {
    let heading = body.iter().position(|line| is_trace_heading(line)).unwrap_or(body.len());
    let pointer =
        body[..heading].iter().filter(|line| line.contains("RIP: ") || line.contains("pc : "));
    let is_end = |line: &&String| {
        line.trim().is_empty()
            || line.contains("</TASK>")
            || line.contains("---[ end")
            || is_trace_heading(line)
    };
    let trace = body.iter().skip(heading + 1).take_while(|line| !is_end(line));
    from_fault(pointer.chain(trace).filter_map(|line| frame(line)))
}

/// Where the locks that a report lists were taken.
pub(crate) fn lock_sites(body: &[String]) -> Vec<String> {
    from_fault(body.iter().filter_map(|line| frame(line.split_once(", at: ")?.1)))
}

/// The stack that follows the first line with `heading` in it.
pub(crate) fn under(heading: &str, body: &[String]) -> Vec<String> {
    let lines = body.iter().skip_while(|line| !line.contains(heading)).skip(1);
    from_fault(lines.map_while(|line| frame(line)))
}

fn from_fault<'a>(frames: impl Iterator<Item = &'a str>) -> Vec<String> {
    let frames = frames.skip_while(|frame| HELPER.is_match(frame));
    let mut frames: Vec<String> = frames.take(DEEPEST).map(str::to_owned).collect();
    frames.dedup();
    frames
}
