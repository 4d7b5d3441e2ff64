//! Whether a kernel could report a bug at all. One that could not would pass for clean.

use abaci_events::{BlindSpot, Damage, Kernel, Report};

use crate::state::case::Case;

/// The Kconfig symbols of the detectors that may have written the report.
fn detectors(report: &Report) -> &'static [&'static str] {
    match report.clues.damage {
        _ if report.kind.starts_with("KASAN") => &["KASAN"],
        _ if report.kind.starts_with("UBSAN") => &["UBSAN", "UBSAN_BOUNDS", "UBSAN_SHIFT"],
        Damage::Locking => &["PROVE_LOCKING"],
        Damage::WrongContext => &["DEBUG_ATOMIC_SLEEP", "PROVE_LOCKING"],
        Damage::Hang => &["DETECT_HUNG_TASK"],
        Damage::Lockup => &["SOFTLOCKUP_DETECTOR"],
        Damage::Corruption => &["DEBUG_LIST"],
        _ => &[],
    }
}

/// What `kernel` lacks that `seeing`, where the case was reproduced, has.
pub(crate) fn lost(case: &Case, seeing: &Kernel, kernel: &Kernel) -> Option<String> {
    let guilty = case.location.as_ref().and_then(|it| it.guilty.guilty_file.as_ref());
    lost_since(&seeing.blind_spots, &case.reproducer.as_ref()?.report, guilty, kernel)
}

/// The same for a report from a kernel whose blind spots were the `known` ones.
pub(crate) fn lost_since(
    known: &[BlindSpot],
    report: &Report,
    guilty: Option<&String>,
    kernel: &Kernel,
) -> Option<String> {
    let matters = |spot: &&BlindSpot| {
        detectors(report).contains(&spot.detector.as_str())
            && spot.file.as_ref().zip(guilty).is_none_or(|(file, guilty)| file == guilty)
            && !known.contains(spot)
    };
    kernel.blind_spots.iter().find(matters).map(loss)
}

/// As [`lost`], of any detector in any file.
pub(crate) fn any_lost(seeing: &Kernel, kernel: &Kernel) -> Option<String> {
    kernel.blind_spots.iter().find(|spot| !seeing.blind_spots.contains(spot)).map(loss)
}

fn loss(BlindSpot { detector, file }: &BlindSpot) -> String {
    let place = file.as_ref().map_or(String::new(), |file| format!(" in {file}"));
    format!("its build lost {detector}{place}")
}
