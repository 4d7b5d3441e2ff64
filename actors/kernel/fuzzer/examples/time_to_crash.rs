//! Benchmarks the fuzzer. For each random seed, prints its speed, its coverage, and when it first
//! hit each crash.
//!
//! Usage: time_to_crash BZIMAGE SYZLANG SECONDS SEEDS

use std::{
    collections::BTreeMap,
    error::Error,
    fs,
    time::{Duration, Instant},
};

use abaci_fuzzer::{Corpus, Fuzzer};
use abaci_process::{Arch, Cancel};
use abaci_syzlang::Descriptions;
use abaci_vm::{Guest, Machine, image};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kernel, syzlang, seconds, seeds] = &arguments[..] else {
        return Err("usage: time_to_crash BZIMAGE SYZLANG SECONDS SEEDS".into());
    };
    let descriptions = Descriptions::parse(&fs::read_to_string(syzlang)?)?;
    let (length, cancel) = (Duration::from_secs(seconds.parse()?), Cancel::default());
    let initramfs = tempfile::NamedTempFile::new()?;
    fs::write(&initramfs, image::initramfs(&cancel)?)?;
    let machine = Machine::smallest(Arch::X86_64, kernel.into(), initramfs.path().into());
    let mut guest = Guest::boot(&machine, &cancel)?.map_err(|failed| failed.reason.to_string())?;

    for seed in 1..=seeds.parse()? {
        guest.restore()?;
        let mut fuzzer = Fuzzer::new(&descriptions, Corpus::default(), seed, &mut guest)?;
        let (start, mut first) = (Instant::now(), BTreeMap::new());
        while start.elapsed() < length {
            if let Some(report) =
                fuzzer.step(&mut guest)?.and_then(|it| abaci_report::parse(&it.log))
            {
                first.entry(report.title).or_insert((start.elapsed(), fuzzer.counts().executions));
            }
        }
        println!("seed {seed}: {:?}", fuzzer.counts());
        for (title, (time, executions)) in first {
            println!("  {:5.1} s {executions:7} executions  {title}", time.as_secs_f64());
        }
    }
    Ok(())
}
