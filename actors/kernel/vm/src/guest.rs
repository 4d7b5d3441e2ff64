//! A booted guest: giving it work, noticing that it has crashed, and making it clean again.

use std::{
    io::{Read, Write},
    time::{Duration, Instant},
};

use abaci_process::{Cancel, Error, Result};
use abaci_report::Report;

use crate::{
    Collect, Machine, Script, Trace, World,
    protocol::{self, Request},
    qemu::{Qemu, broken, readable},
};

/// A small kernel boots in five seconds. The rest is for large ones and busy hosts.
const BOOT_PATIENCE: Duration = Duration::from_secs(300);
/// The other time-outs are multiples of the boot's time, and no less than these.
const LEAST_ANSWER_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_FOR_A_KNOWN_HANG: Duration = Duration::from_secs(3);
const SAMPLES: usize = 200;
const SAMPLING_PERIOD: Duration = Duration::from_micros(500);
const LEAST_DETECTOR_TIME: Duration = Duration::from_secs(14);
/// For the kernel to finish its grace periods and go idle before the snapshot.
const TIME_TO_SETTLE: Duration = Duration::from_millis(60);
/// The executor takes requests of 8 MB.
const LARGEST_PIECE: usize = 1 << 20;
/// A report with no last line is taken as whole once the console has been quiet this long.
const QUIET: Duration = Duration::from_secs(2);
const LONGEST_REPORT: Duration = Duration::from_secs(30);
/// How much console output is kept from before a report, and of the report itself.
const CONSOLE_KEPT: usize = 256 << 10;

/// Why a guest is of no more use until it is restored.
#[derive(Clone, Debug)]
pub enum Down {
    Crashed {
        report: Box<Report>,
        log: Vec<u8>,
        after: Duration,
    },
    /// It stopped answering, or reset, and printed no report.
    Hung {
        log: Vec<u8>,
    },
}

impl Down {
    /// Which of the scripts that were run together crashed, if the report tells.
    pub fn culprit(&self) -> Option<usize> {
        let Self::Crashed { log, .. } = self else { return None };
        protocol::culprit(log)
    }
}

#[derive(Debug)]
pub struct NoBoot {
    pub reason: String,
    pub log: Vec<u8>,
}

/// How long to wait for a reproducer's crash.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// From its start, if it does not exit.
    pub running: Duration,
    /// From its exit, for a crash in a timer or a worker.
    pub exited: Duration,
}

pub struct Guest {
    machine: Machine,
    cancel: Cancel,
    qemu: Qemu,
    console: Vec<u8>,
    /// How much of the console has been searched for a report.
    scanned: usize,
    received: Vec<u8>,
    requests: u64,
    is_clean: bool,
    boot_time: Duration,
    /// The one that the snapshot has.
    world: World,
    /// Whether its scripts are known to hang, so that a short silence is enough to tell.
    pub expects_hang: bool,
}

/// What a wait ended with.
enum Heard {
    Reply(Vec<u8>),
    Line,
    Nothing,
    Exit,
}

impl Guest {
    pub fn boot(machine: &Machine, cancel: &Cancel) -> Result<std::result::Result<Self, NoBoot>> {
        let start = Instant::now();
        let mut guest = Self {
            machine: machine.clone(),
            cancel: cancel.clone(),
            qemu: Qemu::start(machine, cancel)?,
            console: Vec::new(),
            scanned: 0,
            expects_hang: false,
            received: Vec::new(),
            requests: 0,
            is_clean: true,
            boot_time: Duration::ZERO,
            world: World::default(),
        };
        // The executor answers only once it has enabled KCOV.
        let id = guest.send(&Request::Ping);
        let heard = guest.listen(Some(id), abaci_report::ends_panic, BOOT_PATIENCE)?;
        let log = std::mem::take(&mut guest.console);
        let text = String::from_utf8_lossy(&log);
        let executor = text.lines().find(|line| line.starts_with("executor: ")).map(str::to_owned);
        let reason =
            match (heard, executor.or(abaci_report::parse(&log).map(|report| report.title))) {
                (Heard::Reply(_), _) => {
                    (guest.scanned, guest.boot_time) = (0, start.elapsed());
                    guest.qemu.greet().map_err(broken)?;
                    guest.tune_detectors()?;
                    guest.save()?;
                    return Ok(Ok(guest));
                }
                (_, Some(said)) => format!("the kernel does not boot: {}", said.trim()),
                (Heard::Exit, None) => "the kernel does not boot: the guest reset itself".into(),
                (_, None) => format!(
                    "the guest was silent: it did not answer within {} s of its start",
                    BOOT_PATIENCE.as_secs()
                ),
            };
        Ok(Err(NoBoot { reason, log }))
    }

    fn save(&mut self) -> Result<()> {
        self.arm_detectors(false)?;
        std::thread::sleep(TIME_TO_SETTLE);
        self.qemu.save().map_err(broken)?;
        self.arm_detectors(true)?;
        (self.console, self.scanned, self.is_clean) = (Vec::new(), 0, true);
        Ok(())
    }

    /// Makes `world` once and puts it in the snapshot, so that scripts and restores find it ready.
    /// If making it brings the guest down, it is left for the first script to meet that.
    pub fn settle(&mut self, world: &World) -> Result<()> {
        if *world == self.world {
            return Ok(());
        }
        self.restore()?;
        let script = Script { world: world.clone(), ..Script::default() };
        self.is_clean = false;
        let id = self.send(&Request::Run(&[(&script, Collect::Nothing)]));
        let patience = 10 * self.answer_patience();
        if let Heard::Reply(_) = self.listen(Some(id), abaci_report::starts_report, patience)? {
            self.world = world.clone();
            return self.save();
        }
        self.restore()
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn boot_time(&self) -> Duration {
        self.boot_time
    }

    /// How long silence must last to be a hang.
    pub fn answer_patience(&self) -> Duration {
        self.boot_time.max(LEAST_ANSWER_PATIENCE)
    }

    /// How long a task or a CPU may be stuck before the kernel reports it.
    pub fn detector_time(&self) -> Duration {
        (2 * self.boot_time).max(LEAST_DETECTOR_TIME)
    }

    fn tune_detectors(&mut self) -> Result<()> {
        let seconds = self.detector_time().as_secs();
        // A panic prints the stack, which a quiet console would otherwise leave out.
        let settings = [
            ("hung_task_timeout_secs", seconds),
            ("hung_task_check_interval_secs", 2),
            ("watchdog_thresh", (seconds / 2).min(60)),
            ("hung_task_panic", 1),
            ("softlockup_panic", 1),
        ];
        for (name, value) in settings {
            self.set(&format!("/proc/sys/kernel/{name}"), &value.to_string())?;
        }
        Ok(())
    }

    /// A detector that the kernel was built without has no file, and the build has said so.
    fn set(&mut self, path: &str, value: &str) -> Result<()> {
        if self.put(path, value.as_bytes())? || self.get(path)?.is_empty() {
            return Ok(());
        }
        Err(Error::new(
            format!("the guest's kernel refused to set {path} to {value}"),
            "take out of the base configuration what locks or limits that setting",
        ))
    }

    /// QEMU does not put x86's time stamp counter back, so a restored kernel finds that time has
    /// leapt. The detectors that would call that a lock-up are therefore off in the snapshot.
    fn arm_detectors(&mut self, on: bool) -> Result<()> {
        let digit = |it: bool| if it { "1" } else { "0" };
        self.set("/proc/sys/kernel/soft_watchdog", digit(on))?;
        self.set("/sys/module/rcupdate/parameters/rcu_cpu_stall_suppress", digit(!on))
    }

    /// Appends to a file in the guest until the next restore, and says whether that worked.
    pub fn put(&mut self, path: &str, bytes: &[u8]) -> Result<bool> {
        for piece in bytes.chunks(LARGEST_PIECE) {
            if self.ask(&Request::Put(path, piece))?.is_none_or(|body| body.is_empty()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The same for a file that is there, and is to lose its content first.
    pub fn replace(&mut self, path: &str, bytes: &[u8]) -> Result<bool> {
        Ok(self.ask(&Request::Remove(path))?.is_some() && self.put(path, bytes)?)
    }

    /// Up to 8 MB of a file in the guest. One that cannot be read is empty.
    pub fn get(&mut self, path: &str) -> Result<Vec<u8>> {
        Ok(self.ask(&Request::Get(path))?.unwrap_or_default())
    }

    /// The symbols of the loaded modules, as `/proc/kallsyms` has them.
    pub fn module_symbols(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.ask(&Request::ModuleSymbols)?.unwrap_or_default()).into())
    }

    /// The answer to a request that runs no program, unless the guest stops over it.
    fn ask(&mut self, request: &Request<'_>) -> Result<Option<Vec<u8>>> {
        self.is_clean = false;
        let id = self.send(request);
        Ok(match self.listen(Some(id), abaci_report::ends_panic, 10 * self.answer_patience())? {
            Heard::Reply(body) => Some(body),
            _ => None,
        })
    }

    /// Puts the guest back as it was after its boot, with the world that it settled in.
    pub fn restore(&mut self) -> Result<()> {
        if self.is_clean {
            return Ok(());
        }
        let restored = self.qemu.load().is_ok() && {
            let id = self.send(&Request::Ping);
            matches!(self.listen(Some(id), |_| false, self.answer_patience())?, Heard::Reply(_))
        };
        if restored {
            self.arm_detectors(true)?;
        } else {
            let world = std::mem::take(&mut self.world);
            *self = Self::boot(&self.machine, &self.cancel)?.map_err(|again| {
                let cause =
                    format!("a kernel that had booted failed to boot again: {}", again.reason);
                Error::new(cause, "run again when the host is less busy")
            })?;
            self.settle(&world)?;
        }
        (self.console, self.scanned, self.is_clean) = (Vec::new(), 0, true);
        Ok(())
    }

    /// Runs a script and gives a trace for each call.
    pub fn run(
        &mut self,
        script: &Script,
        collect: Collect,
    ) -> Result<std::result::Result<Vec<Trace>, Down>> {
        Ok(self.run_all(&[(script, collect)])?.map(|traces| traces.into_iter().flatten().collect()))
    }

    /// Runs scripts in order, for the cost of one round trip.
    pub fn run_all(
        &mut self,
        scripts: &[(&Script, Collect)],
    ) -> Result<std::result::Result<Vec<Vec<Trace>>, Down>> {
        self.is_clean = false;
        let (start, id) = (Instant::now(), self.send(&Request::Run(scripts)));
        // Making another world takes seconds.
        let is_quick = self.expects_hang && scripts.iter().all(|it| it.0.world == self.world);
        let patience = if is_quick { PATIENCE_FOR_A_KNOWN_HANG } else { self.answer_patience() };
        match self.listen(Some(id), abaci_report::starts_report, patience)? {
            Heard::Reply(body) => Ok(Ok(protocol::traces(&body, scripts))),
            heard => self.down(&heard, start).map(Err),
        }
    }

    /// After a silent hang, waits for the kernel's own detectors to say where it is stuck. It gives
    /// up if the scripts end after all.
    pub fn diagnose(&mut self) -> Result<Option<Down>> {
        let (start, time) = (Instant::now(), self.detector_time() + self.answer_patience());
        Ok(match self.listen(Some(self.last_id()), abaci_report::starts_report, time)? {
            Heard::Nothing | Heard::Reply(_) => None,
            heard => {
                Some(self.down(&heard, start)?).filter(|it| matches!(it, Down::Crashed { .. }))
            }
        })
    }

    /// The addresses at which its CPUs are found in a number of looks. They tell one endless loop
    /// from another long before the kernel reports either.
    pub fn sample(&mut self) -> Vec<u64> {
        let look = |_| {
            std::thread::sleep(SAMPLING_PERIOD);
            self.qemu.program_counters().ok()
        };
        (0..SAMPLES).map_while(look).flatten().collect()
    }

    /// The files under `/dev`, `/proc` and `/sys`, or none if listing them stops the guest.
    pub fn files(&mut self) -> Result<Vec<String>> {
        let Some(body) = self.ask(&Request::List)? else {
            return self.restore().map(|()| Vec::new());
        };
        Ok(String::from_utf8_lossy(&body).split_terminator('\0').map(str::to_owned).collect())
    }

    /// Waits for a crash that earlier work may have set in motion.
    pub fn linger(&mut self, time: Duration) -> Result<Option<Down>> {
        self.linger_since(Instant::now(), time)
    }

    /// Runs the image's reproducer once.
    pub fn run_reproducer(&mut self, patience: Patience) -> Result<Option<Down>> {
        self.is_clean = false;
        let (start, id) = (Instant::now(), self.send(&Request::Spawn));
        match self.listen(Some(id), abaci_report::starts_report, patience.running)? {
            Heard::Reply(_) => self.linger_since(start, patience.exited),
            // Many reproducers loop for ever, so only the silence of the executor is a hang.
            Heard::Nothing => {
                let id = self.send(&Request::Ping);
                match self.listen(Some(id), abaci_report::starts_report, self.answer_patience())? {
                    Heard::Reply(_) => Ok(None),
                    heard => self.down(&heard, start).map(Some),
                }
            }
            heard => self.down(&heard, start).map(Some),
        }
    }

    fn linger_since(&mut self, start: Instant, time: Duration) -> Result<Option<Down>> {
        match self.listen(None, abaci_report::starts_report, time)? {
            Heard::Nothing => Ok(None),
            heard => self.down(&heard, start).map(Some),
        }
    }

    fn down(&mut self, heard: &Heard, start: Instant) -> Result<Down> {
        let after = start.elapsed();
        let mut log = std::mem::take(&mut self.console);
        if let Heard::Line = heard {
            self.console = log.split_off(std::mem::take(&mut self.scanned));
            let deadline = Instant::now() + LONGEST_REPORT;
            let mut had = None;
            while had != Some(self.console.len())
                && self.console.len() < CONSOLE_KEPT
                && Instant::now() < deadline
            {
                had = Some(self.console.len());
                if !matches!(self.listen(None, abaci_report::ends_report, QUIET)?, Heard::Nothing) {
                    break;
                }
            }
            log.append(&mut self.console);
        }
        self.scanned = 0;
        log.retain(|byte| *byte != b'\r');
        Ok(match abaci_report::parse(&log) {
            Some(report) => Down::Crashed { report: Box::new(report), log, after },
            None => Down::Hung { log },
        })
    }

    /// The high bits make an id unlike anything else in the stream.
    fn last_id(&self) -> u64 {
        0xabac_1e5e << 32 | self.requests
    }

    fn send(&mut self, request: &Request<'_>) -> u64 {
        self.requests += 1;
        let id = self.last_id();
        // A guest that does not take the request does not answer it either.
        let _ = self.qemu.port.write_all(&request.encode(id));
        id
    }

    /// Reads until the reply to `id` is whole, a console line satisfies `stop`, or `time` is up.
    fn listen(&mut self, id: Option<u64>, stop: fn(&str) -> bool, time: Duration) -> Result<Heard> {
        let deadline = Instant::now() + time;
        let mut buffer = [0; 64 << 10];
        loop {
            while let Some(length) =
                self.console[self.scanned..].iter().position(|byte| *byte == b'\n')
            {
                let line = String::from_utf8_lossy(&self.console[self.scanned..][..length]);
                self.scanned += length + 1;
                if stop(&line) {
                    return Ok(Heard::Line);
                }
            }
            if self.scanned > 2 * CONSOLE_KEPT {
                self.console.drain(..CONSOLE_KEPT);
                self.scanned -= CONSOLE_KEPT;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            // The console comes first: a report is printed before the reply that follows it.
            let (socket, into) = match readable([&self.qemu.console, &self.qemu.port], left) {
                [true, _] => (&mut self.qemu.console, &mut self.console),
                [_, true] => (&mut self.qemu.port, &mut self.received),
                _ if left.is_zero() => return Ok(Heard::Nothing),
                _ => continue,
            };
            match socket.read(&mut buffer) {
                Ok(count) if count > 0 => into.extend_from_slice(&buffer[..count]),
                _ => {
                    self.cancel.check()?;
                    return self.qemu.check_exit().map(|()| Heard::Exit);
                }
            }
            if let Some(body) = id.and_then(|id| protocol::take_reply(&mut self.received, id)) {
                return Ok(Heard::Reply(body));
            }
            if left.is_zero() {
                return Ok(Heard::Nothing);
            }
        }
    }
}
