//! Before any fuzzing: proof that the running kernel gives coverage of the target, and what each
//! engine has to fuzz it with.

use std::{sync::Arc, time::Instant};

use abaci_events::{
    Export, Guests,
    job::{Readiness, Survey, Surveyed},
};
use abaci_fuzzer::{BlockMap, Campaign};
use abaci_rules::notify::abridged;
use abaci_runtime::Result;
use abaci_syzkaller::Presence;
use abaci_syzlang::{Descriptions, Library};
use abaci_vm::{Accelerator, Guest, Share};

use crate::common::{convert, guests::Image, job::Job};

/// In units of the guest's own patience.
const TIME_FOR_PROOF: u32 = 4;

pub(super) fn survey(job: &Job, work: &Survey) -> Result<Surveyed> {
    let image = Image::of(job, &work.kernel, Vec::new())?;
    let mut guest = match image.boot(job, 1)? {
        Ok(guest) => guest,
        Err(unusable) => return Ok(Surveyed::Unusable(unusable)),
    };
    let mut map: BlockMap = work
        .blocks
        .as_ref()
        .map(|it| job.read(it, "the map of blocks"))
        .transpose()?
        .unwrap_or_default();
    map.complete(&mut guest)?;
    let (map, all) = (Arc::new(map), convert::library(&job.get(&work.syzlang)?)?);
    let own = narrowed(&all, &mut guest)?;
    let derived = match &work.derived {
        Some(derived) if *derived == work.syzlang => Some(own.clone()),
        Some(derived) => Some(narrowed(&convert::library(&job.get(derived)?)?, &mut guest)?),
        None => None,
    };
    let unreached =
        unreached(job, &convert::loaded(&own)?, &convert::loaded(&all)?, &map, &mut guest)?;

    let name = work.paths.first().map_or("", String::as_str);
    let export = derived.as_ref().map(|it| it.export(name, convert::arch(work.kernel.arch)));
    let export = export.filter(|export| !export.calls.is_empty());
    let (syzkaller_calls, syzkaller_note) = match job.host.syzkaller() {
        Ok(_) if work.with_syzkaller => {
            for_syzkaller(job, work, derived.as_ref(), export.as_ref())?
        }
        _ => (Vec::new(), None),
    };
    let stored = |export: abaci_syzlang::Export| {
        let (descriptions, constants) = (job.put(export.descriptions)?, job.put(export.constants)?);
        Result::Ok(Export { file_name: export.file_name, descriptions, constants })
    };
    let (wished, usual) = (work.guests, job.host.guests);
    let share = Share::of_host(
        wished.count.or(usual.count),
        wished.cpus.or(usual.cpus),
        wished.memory_mb.or(usual.memory_mb),
    );
    let kvm = guest.machine().accelerator == Accelerator::Kvm;
    let is_sized = [wished, usual].iter().any(|it| it.count.or(it.cpus).is_some());
    let small =
        if kvm || is_sized || !syzkaller_calls.is_empty() { 0 } else { share.small_guests() };
    Ok(Surveyed::Ready(Box::new(Readiness {
        boot_ms: guest.boot_time().as_millis() as u64,
        kvm,
        guests: Guests { count: share.guests, cpus: share.cpus, memory_mb: share.memory_mb, small },
        syzlang: job.put(own.text())?,
        blocks: job.write(&*map)?,
        unreached,
        export: export.map(stored).transpose()?,
        syzkaller_calls,
        syzkaller_note,
    })))
}

fn narrowed(library: &Library, guest: &mut Guest) -> Result<Library> {
    Ok(library.narrowed(&abaci_fuzzer::find_files(&convert::loaded(library)?, guest)?))
}

/// Runs programs until one reaches the target, and says why if none does.
fn unreached(
    job: &Job,
    usable: &Descriptions,
    all: &Descriptions,
    map: &Arc<BlockMap>,
    guest: &mut Guest,
) -> Result<Option<String>> {
    let mut campaign = Campaign::default();
    campaign.map = Some(map.clone());
    let (mut fuzzer, start) = (campaign.fuzzer(usable, 0, guest)?, Instant::now());
    while usable.call_count() > 0 && start.elapsed() < TIME_FOR_PROOF * guest.answer_patience() {
        // A crash loses the coverage of its program, and is proof enough.
        if let Some(found) = fuzzer.step(guest)? {
            return job.note_found(&found).map(|()| None);
        } else if fuzzer.counts().calls > 0 {
            return Ok(None);
        }
    }
    let files = guest.files()?;
    let missing: Vec<String> =
        all.own_paths().into_iter().filter(|it| !files.contains(it)).collect();
    let why = if missing.is_empty() {
        String::new()
    } else {
        format!(": no file of its own is at {}", abridged(&missing))
    };
    Ok(Some(format!("none of {} programs reached the target{why}", fuzzer.counts().executions)))
}

fn for_syzkaller(
    job: &Job,
    work: &Survey,
    derived: Option<&Library>,
    export: Option<&abaci_syzlang::Export>,
) -> Result<(Vec<String>, Option<String>)> {
    let (installation, arch) = (job.host.syzkaller()?, convert::arch(work.kernel.arch));
    let derived = derived.map(convert::loaded).transpose()?.unwrap_or_default();
    let calls = installation.calls_for(&work.syscalls, &derived, export, arch)?;
    let presence = export.map(|export| installation.presence(export, arch)).transpose()?;
    let note = match presence {
        Some(Presence::Built) => "syzkaller has the derived descriptions",
        Some(Presence::Unbuilt) => {
            "syzkaller has the derived descriptions, and has not been built since"
        }
        Some(Presence::Different) => {
            "syzkaller has derived descriptions of another version of the target"
        }
        _ if calls.is_empty() => "syzkaller does not describe the target",
        _ => "syzkaller has descriptions of its own for the target",
    };
    Ok((calls, Some(note.into())))
}
