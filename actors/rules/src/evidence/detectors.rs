//! Whether a kernel has the detectors, such as KASAN, that are needed to report a bug. A kernel
//! without them would wrongly look clean.

use abaci_events::{BlindSpot, Damage, Detector, Kernel, Report};
use abaci_messages::{Text, message};

use crate::state::case::Case;

/// The Kconfig symbols of the detectors that may have written the report.
fn possible_detectors(report: &Report) -> &'static [&'static str] {
    match report.clues.damage {
        _ if report.kind.starts_with("KASAN") => &["KASAN"],
        _ if report.kind.starts_with("KCSAN") => &["KCSAN"],
        _ if report.kind.starts_with("KMSAN") => &["KMSAN"],
        _ if report.kind.starts_with("UBSAN") => &["UBSAN", "UBSAN_BOUNDS", "UBSAN_SHIFT"],
        Damage::Locking => &["PROVE_LOCKING"],
        Damage::WrongContext => &["DEBUG_ATOMIC_SLEEP", "PROVE_LOCKING"],
        Damage::Hang => &["DETECT_HUNG_TASK"],
        Damage::Lockup => &["SOFTLOCKUP_DETECTOR"],
        Damage::Corruption => &["DEBUG_LIST"],
        _ => &[],
    }
}

/// Says which detector of the case's crash `kernel` lacks, compared with `original`, the kernel
/// that the crash was reproduced on.
pub(crate) fn lost(case: &Case, original: &Kernel, kernel: &Kernel) -> Option<Text> {
    let guilty = case.location.as_ref().and_then(|it| it.guilty.guilty_file.as_ref());
    lost_since(&original.blind_spots, &case.reproducer.as_ref()?.report, guilty, kernel)
}

/// Like [`lost`], for a report from a kernel that had the `known` blind spots.
pub(crate) fn lost_since(
    known: &[BlindSpot],
    report: &Report,
    guilty: Option<&String>,
    kernel: &Kernel,
) -> Option<Text> {
    if let Some(needed) = Detector::needed_for(&report.kind).filter(|it| *it != kernel.detector) {
        let detector = if needed == Detector::Kmemleak { "DEBUG_KMEMLEAK" } else { needed.name() };
        return Some(message!(triage_detector_lost, detector));
    }
    let matters = |spot: &&BlindSpot| {
        possible_detectors(report).contains(&spot.detector.as_str())
            && spot.file.as_ref().zip(guilty).is_none_or(|(file, guilty)| file == guilty)
            && !known.contains(spot)
    };
    kernel.blind_spots.iter().find(matters).map(loss)
}

/// Like [`lost`], but for any detector in any file.
pub(crate) fn any_lost(original: &Kernel, kernel: &Kernel) -> Option<Text> {
    kernel.blind_spots.iter().find(|spot| !original.blind_spots.contains(spot)).map(loss)
}

fn loss(BlindSpot { detector, file }: &BlindSpot) -> Text {
    match file {
        Some(file) => message!(triage_detector_lost_in_file, detector, file),
        None => message!(triage_detector_lost, detector),
    }
}

#[cfg(test)]
mod tests {
    use abaci_events::{Arch, Artifact, Digest};

    use super::*;

    #[test]
    fn only_a_kernel_with_the_reports_detector_can_show_that_it_is_gone() {
        let file = Artifact { sha256: Digest::of(b""), size: 0 };
        let can_see = |kind: &str, detector| {
            let kernel = Kernel {
                arch: Arch::X86_64,
                image: file.clone(),
                initramfs: file.clone(),
                config: file.clone(),
                protocol: 0,
                detector,
                blind_spots: Vec::new(),
                blocks: None,
            };
            let report = Report { kind: kind.into(), ..Report::default() };
            lost_since(&[], &report, None, &kernel).is_none()
        };
        for (kind, detector) in
            [("KCSAN: data-race", Detector::Kcsan), ("memory leak", Detector::Kmemleak)]
        {
            assert!(can_see(kind, detector) && !can_see(kind, Detector::Kasan));
            assert!(can_see("WARNING", detector));
        }
    }
}
