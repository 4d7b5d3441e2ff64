//! Measures one run of a reproducer, to the end of its report: from a boot, and from a snapshot.
//!
//! Usage: snapshot BZIMAGE REPRODUCER.c

use std::{error::Error, fs, time::Instant};

use abaci_process::{Arch, Cancel};
use abaci_vm::{Down, Guest, Machine, Patience, image};

const BOOTS: usize = 5;
const RESTORES: usize = 31;

fn crash(guest: &mut Guest) -> Result<String, Box<dyn Error>> {
    let patience = Patience { running: guest.answer_patience(), exited: guest.answer_patience() };
    match guest.run_reproducer(patience)? {
        Some(Down::Crashed { report, .. }) => Ok(report.title),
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
    let files = image::with_reproducer(&image::initramfs(&cancel)?, &fs::read(source)?, &cancel)?;
    fs::write(&initramfs, files.map_err(|error| error.0)?)?;
    let machine = Machine {
        cpus: 2,
        ..Machine::smallest(Arch::X86_64, kernel.into(), initramfs.path().into())
    };

    let (mut booted, mut restored, mut title) = (Vec::new(), Vec::new(), String::new());
    for _ in 0..BOOTS {
        let mut guest = Guest::boot(&machine, &cancel)?.map_err(|failed| failed.reason)?;
        // The time of taking the snapshot is left out, since a run from a boot needs none.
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
