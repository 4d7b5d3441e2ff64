//! Whether two crash reports show one defect.

use abaci_events::Report;

/// How many frames of an allocation or free stack tell one site from another. The first is often
/// a helper that all of a driver's paths share.
const SITE_DEPTH: usize = 3;
/// How far inlining or a helper may move the faulting function down a stack.
const NEARBY: usize = 2;

/// Whether crashes from any two programs belong to one bug: they have one title, or they use or
/// free one kind of object after it was freed in one place.
pub fn same_defect(a: &Report, b: &Report) -> bool {
    let same_site = |a: &[String], b: &[String]| {
        !a.is_empty() && a.iter().take(SITE_DEPTH).eq(b.iter().take(SITE_DEPTH))
    };
    let use_after_free = |report: &Report| {
        ["use-after-free", "invalid-free"].iter().any(|kind| report.kind.ends_with(kind))
    };
    a.title == b.title
        || (use_after_free(a)
            && use_after_free(b)
            && same_site(&a.allocated, &b.allocated)
            && same_site(&a.freed, &b.freed))
}

/// Whether a program that was cut down still shows its defect, on the same kernel. Which kind of
/// bad access KASAN sees depends on what the calls that were cut left beside the object.
pub fn same_after_reduction(a: &Report, b: &Report) -> bool {
    let is_heap = |it: &Report| it.kind.starts_with("KASAN") && !it.allocated.is_empty();
    same_defect(a, b) || (is_heap(a) && is_heap(b) && a.frames.first() == b.frames.first())
}

/// Whether one reproducer's crashes on two kernels are the same defect. This is the looser test:
/// the program is the same, but the compiler's inlining and the detector that fires may not be.
pub fn same_reproduction(a: &Report, b: &Report) -> bool {
    let near = |a: &Report, b: &Report| {
        a.frames.first().is_some_and(|top| b.frames.iter().take(NEARBY).any(|frame| frame == top))
    };
    same_defect(a, b) || near(a, b) || near(b, a)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(kind: &str, frames: &[&str], freed: &[&str]) -> Report {
        let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        Report {
            title: format!("{kind} in {}", frames[0]),
            kind: kind.into(),
            frames: names(frames),
            allocated: names(&["make"]),
            freed: names(freed),
            corrupted: false,
        }
    }

    #[test]
    fn uses_of_an_object_freed_in_one_place_are_one_defect() {
        let read = report("KASAN: use-after-free", &["show"], &["drop", "cancel"]);
        let write = report("KASAN: use-after-free", &["bill"], &["drop", "cancel"]);
        let other = report("KASAN: use-after-free", &["bill"], &["drop", "expire"]);
        assert!(same_defect(&read, &write));
        assert!(same_defect(
            &read,
            &report("KASAN: invalid-free", &["close"], &["drop", "cancel"])
        ));
        assert!(!same_defect(&read, &other));
    }

    #[test]
    fn reduction_does_not_slide_to_another_defect_of_one_function() {
        let [warning, overrun, stale] =
            ["WARNING", "KASAN: slab-out-of-bounds", "KASAN: use-after-free"]
                .map(|kind| report(kind, &["dev_ioctl"], &[]));
        assert!(!same_after_reduction(&warning, &overrun));
        assert!(same_after_reduction(&stale, &overrun));
    }

    #[test]
    fn a_reproducer_may_crash_in_another_guise_but_not_in_another_place() {
        let here = report("KASAN: null-ptr-deref", &["peek", "dev_ioctl"], &[]);
        let inlined = report("general protection fault", &["dev_ioctl", "sys_ioctl"], &[]);
        let elsewhere = report("WARNING", &["poke", "dev_ioctl"], &[]);
        assert!(same_reproduction(&here, &inlined) && !same_defect(&here, &inlined));
        assert!(!same_reproduction(&here, &elsewhere));
    }
}
