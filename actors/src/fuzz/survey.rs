//! Runs before fuzzing. It checks that the running kernel gives coverage of the target, and works
//! out which calls each engine can use.

use std::{sync::Arc, time::Instant};

use abaci_events::{
    Detector, Guests, SyzkallerExport,
    job::{Readiness, Survey, Surveyed},
};
use abaci_fuzzer::{BlockMap, Campaign};
use abaci_messages::{Text, message};
use abaci_rules::abridged;
use abaci_runtime::Result;
use abaci_syzkaller::Presence;
use abaci_syzlang::{Descriptions, Library};
use abaci_vm::{Accelerator, Guest, GuestAllocation};

use crate::common::{convert, guests::BootImage, job::Job, trial::CPUS_FOR_RACES};

/// The time allowed for reaching the target, as a multiple of the guest's reply timeout.
const TIME_TO_REACH_TARGET: u32 = 4;

pub(super) fn survey(job: &Job, work: &Survey) -> Result<Surveyed> {
    let image = BootImage::of(job, &work.kernel, Vec::new())?;
    let mut guest = match image.boot(job, 1)? {
        Ok(guest) => guest,
        Err(unusable) => return Ok(Surveyed::Unusable(unusable)),
    };
    let mut map: BlockMap = work
        .blocks
        .as_ref()
        .map(|it| job.read(it, message!(job_artifact_block_map)))
        .transpose()?
        .unwrap_or_default();
    map.complete(&mut guest)?;
    let (map, all) = (Arc::new(map), convert::library(&job.get(&work.syzlang)?)?);
    let own = expand_globs(&all, &mut guest)?;
    let derived = match &work.derived {
        Some(derived) if *derived == work.syzlang => Some(own.clone()),
        Some(derived) => Some(expand_globs(&convert::library(&job.get(derived)?)?, &mut guest)?),
        None => None,
    };
    let unreached =
        unreached(job, &convert::loaded(&own)?, &convert::loaded(&all)?, &map, &mut guest)?;

    let name = work.paths.first().map_or("", String::as_str);
    let export = derived.as_ref().map(|it| it.export(name, convert::arch(work.kernel.arch)));
    let export = export.filter(|export| !export.calls.is_empty());
    let (syzkaller_calls, syzkaller_note) = match job.host.syzkaller() {
        Ok(_) if work.with_syzkaller => for_syzkaller(job, work, export.as_ref())?,
        _ => (Vec::new(), None),
    };
    let stored = |export: abaci_syzlang::Export| {
        let (descriptions, constants) = (job.put(export.descriptions)?, job.put(export.constants)?);
        Result::Ok(SyzkallerExport { file_name: export.file_name, descriptions, constants })
    };
    let (requested, defaults) = (work.guests, job.host.guests);
    let cpus = requested.cpus.or(defaults.cpus);
    // KCSAN would see hardly any race in a guest with one CPU.
    let needs_races = work.kernel.detector == Detector::Kcsan;
    let cpus = if needs_races { Some(cpus.unwrap_or(0).max(CPUS_FOR_RACES)) } else { cpus };
    let allocation = GuestAllocation::of_host(
        requested.count.or(defaults.count),
        cpus,
        requested.memory_mb.or(defaults.memory_mb),
    );
    let kvm = guest.machine().accelerator == Accelerator::Kvm;
    let is_sized = [requested, defaults].iter().any(|it| it.count.or(it.cpus).is_some());
    let small = if kvm || is_sized || needs_races { 0 } else { allocation.single_cpu_guests() };
    Ok(Surveyed::Ready(Box::new(Readiness {
        boot_ms: guest.boot_time().as_millis() as u64,
        kvm,
        guests: Guests {
            count: allocation.guests,
            cpus: allocation.cpus,
            memory_mb: allocation.memory_mb,
            small,
        },
        syzlang: job.put(own.text())?,
        blocks: job.write(&*map)?,
        unreached,
        export: export.map(stored).transpose()?,
        syzkaller_calls,
        syzkaller_note,
    })))
}

fn expand_globs(library: &Library, guest: &mut Guest) -> Result<Library> {
    Ok(library.with_globs_expanded(&abaci_fuzzer::find_files(&convert::loaded(library)?, guest)?))
}

/// Runs programs until one reaches the target. If none does, it returns the reason.
fn unreached(
    job: &Job,
    usable: &Descriptions,
    all: &Descriptions,
    map: &Arc<BlockMap>,
    guest: &mut Guest,
) -> Result<Option<Text>> {
    let mut campaign = Campaign::default();
    campaign.map = Some(map.clone());
    let (mut fuzzer, start) = (campaign.fuzzer(usable, 0, guest)?, Instant::now());
    while usable.call_count() > 0 && start.elapsed() < TIME_TO_REACH_TARGET * guest.reply_timeout()
    {
        // A program that crashes reports no coverage, so the crash counts as reaching the target.
        if let Some(found) = fuzzer.step(guest)? {
            return job.record_fuzzer_crash(&found).map(|()| None);
        } else if fuzzer.counts().calls > 0 {
            return Ok(None);
        }
    }
    let files = guest.files()?;
    let missing: Vec<String> =
        all.target_paths().into_iter().filter(|it| !files.contains(it)).collect();
    let count = fuzzer.counts().executions;
    Ok(Some(match missing.is_empty() {
        true => message!(fuzz_target_not_reached, count),
        false => message!(fuzz_target_files_missing, count, paths = abridged(&missing)),
    }))
}

fn for_syzkaller(
    job: &Job,
    work: &Survey,
    export: Option<&abaci_syzlang::Export>,
) -> Result<(Vec<String>, Option<Text>)> {
    let (installation, arch) = (job.host.syzkaller()?, convert::arch(work.kernel.arch));
    // The globs stay unexpanded, or one such as `/dev/**` would select the calls of every device.
    let derived = work.derived.as_ref().map(|it| convert::descriptions(&job.get(it)?));
    let derived = derived.transpose()?.unwrap_or_default();
    let calls = installation.calls_for(&work.syscalls, &derived, export, arch)?;
    let presence = export.map(|export| installation.presence(export, arch)).transpose()?;
    let note = match presence {
        Some(Presence::Built) => message!(fuzz_syzkaller_has_derived),
        Some(Presence::Unbuilt) => message!(fuzz_syzkaller_not_rebuilt),
        Some(Presence::Different) => message!(fuzz_syzkaller_has_other_version),
        _ if calls.is_empty() => message!(fuzz_syzkaller_lacks_target),
        _ => message!(fuzz_syzkaller_has_own),
    };
    Ok((calls, Some(note)))
}
