//! Measures how long a reproducer takes to give a complete crash report, first from a fresh boot
//! and then from a snapshot.
//!
//! Usage: snapshot BZIMAGE REPRODUCER.c

use std::{error::Error, fs, time::Instant};

use abaci_process::{Arch, Cancel};
use abaci_vm::{Guest, GuestFailure, Machine, ReproducerTimeouts, image};

const BOOTS: usize = 5;
const RESTORES: usize = 31;

fn crash(guest: &mut Guest) -> Result<String, Box<dyn Error>> {
    let timeouts =
        ReproducerTimeouts { running: guest.reply_timeout(), exited: guest.reply_timeout() };
    match guest.run_reproducer(timeouts)? {
        Some(GuestFailure::Crashed { report, .. }) => Ok(report.title),
        _ => Err("the reproducer did not crash the kernel".into()),
    }
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kernel, source] = &arguments[..] else {
        return Err("usage: snapshot BZIMAGE REPRODUCER.c".into());
    };
    let (cancel, initramfs) = (Cancel::default(), tempfile::NamedTempFile::new()?);
    let program = image::reproducer(Arch::X86_64, &fs::read(source)?, &cancel)?;
    let program = program.map_err(|error| error.0.to_string())?;
    let reproducer = image::archive([("reproducer".into(), program)])?;
    fs::write(&initramfs, [image::initramfs(&cancel)?, reproducer].concat())?;
    let machine = Machine {
        cpus: 2,
        ..Machine::smallest(Arch::X86_64, kernel.into(), initramfs.path().into())
    };

    let (mut booted, mut restored, mut title) = (Vec::new(), Vec::new(), String::new());
    for _ in 0..BOOTS {
        let mut guest =
            Guest::boot(&machine, &cancel)?.map_err(|failed| failed.reason.to_string())?;
        // The time to take the snapshot is not counted, because a run from a boot needs no
        // snapshot.
        let start = Instant::now();
        title = crash(&mut guest)?;
        booted.push((guest.boot_time() + start.elapsed()).as_secs_f64());
        while restored.len() < RESTORES {
            let start = Instant::now();
            guest.restore()?;
            crash(&mut guest)?;
            restored.push(start.elapsed().as_secs_f64());
        }
    }
    let (booted, restored) = (median(booted), median(restored));
    println!(
        "{title}: {booted:.2} s from a boot, {restored:.3} s from a snapshot, {:.1} times",
        booted / restored
    );
    Ok(())
}
