//! The options with which syzkaller runs a program, which a reproducer has in its first comment.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

static OPTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\w+)"?:\s*"?(\w+)"#).expect("valid"));

/// syzkaller stops waiting for a call after 50 ms times this. An emulated guest needs that long for
/// a mount, and the next call would otherwise run before it is done.
const SLOWDOWN: u32 = 10;

/// Something that syzkaller sets up before a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Feature {
    /// Its name for the `-enable` flag.
    flag: &'static str,
    /// Its names in a reproducer's comment: the current one, and then those of older formats.
    keys: &'static [&'static str],
}

const fn feature(flag: &'static str, keys: &'static [&'static str]) -> Feature {
    Feature { flag, keys }
}

const TUN: Feature = feature("tun", &["tun", "NetInjection", "EnableTun"]);
const NET_DEVICES: Feature = feature("net_dev", &["netdev", "NetDevices", "EnableNetdev"]);
const NET_RESET: Feature = feature("net_reset", &["resetnet", "NetReset", "EnableNetReset"]);
const FEATURES: [Feature; 14] = [
    TUN,
    NET_DEVICES,
    NET_RESET,
    feature("cgroups", &["cgroups", "EnableCgroups"]),
    feature("binfmt_misc", &["binfmt_misc", "BinfmtMisc", "EnableBinfmtMisc"]),
    feature("close_fds", &["close_fds", "CloseFDs", "EnableCloseFds"]),
    feature("devlink_pci", &["devlinkpci"]),
    feature("nic_vf", &["nicvf"]),
    feature("usb", &["usb"]),
    feature("vhci", &["vhci", "VhciInjection"]),
    feature("wifi", &["wifi"]),
    feature("ieee802154", &["ieee802154"]),
    feature("sysctl", &["sysctl"]),
    feature("swap", &["swap"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecOptions {
    pub threaded: bool,
    /// How many times the program runs. Zero means for ever.
    times: u32,
    procs: u32,
    pub(crate) sandbox: Option<&'static str>,
    features: BTreeSet<Feature>,
}

impl ExecOptions {
    pub fn once(threaded: bool) -> Self {
        Self { threaded, times: 1, procs: 1, sandbox: None, features: BTreeSet::new() }
    }

    pub fn repeated(self) -> Self {
        Self { times: 0, ..self }
    }

    /// Adds the network devices that syz-manager gives its programs.
    pub fn with_network(self) -> Self {
        Self { sandbox: Some("none"), features: [TUN, NET_DEVICES].into(), ..self }
    }

    /// Whether something must be set up before the program runs, which takes a while.
    pub fn has_features(&self) -> bool {
        !self.features.is_empty()
    }

    /// Parses the options comment that syz-manager and syzbot put before a reproducer.
    pub fn of(program: &str) -> Self {
        let Some(line) =
            program.lines().find(|line| line.trim_start_matches(['#', ' ']).starts_with('{'))
        else {
            return Self::once(true);
        };
        let option = |wanted: &str| {
            let mut options = OPTION.captures_iter(line);
            options.find(|it| it[1].eq_ignore_ascii_case(wanted)).map(|it| it[2].to_owned())
        };
        let is_on = |name: &str| option(name).is_some_and(|value| value == "true");
        let features = FEATURES.into_iter().filter(|it| it.keys.iter().any(|key| is_on(key)));
        let sandboxes = ["none", "setuid", "namespace"];
        Self {
            threaded: is_on("threaded"),
            times: u32::from(!is_on("repeat")),
            procs: option("procs").and_then(|it| it.parse().ok()).unwrap_or(1).clamp(1, 8),
            sandbox: sandboxes.into_iter().find(|it| option("sandbox").as_deref() == Some(it)),
            features: features.collect(),
        }
    }

    /// The text of a program, with these options in a comment on its first line.
    pub fn format_program(&self, calls: &[String]) -> String {
        let Self { threaded, times, procs, sandbox, features } = self;
        let features = features.iter().map(|it| format!(r#","{}":true"#, it.keys[0]));
        let options = format!(
            r#""threaded":{threaded},"repeat":{},"procs":{procs},"sandbox":"{}"{}"#,
            *times != 1,
            sandbox.unwrap_or_default(),
            String::from_iter(features)
        );
        format!("#{{{options}}}\n{}\n", calls.join("\n"))
    }

    /// The flags that `syz-prog2c` and `syz-execprog` share.
    pub(crate) fn flags(&self) -> [String; 5] {
        let procs = if self.times == 1 { 1 } else { self.procs };
        let features = Vec::from_iter(self.features.iter().map(|it| it.flag));
        [
            format!("-threaded={}", self.threaded),
            format!("-repeat={}", self.times),
            format!("-procs={procs}"),
            format!("-enable={}", features.join(",")),
            format!("-slowdown={SLOWDOWN}"),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_and_features_are_parsed_in_both_formats() {
        let options = ExecOptions { procs: 4, ..ExecOptions::once(true).repeated().with_network() };
        let written = options.format_program(&["sync()".into()]);
        assert_eq!(ExecOptions::of(&format!("# a link\n{written}")), options);
        let old = "# {Threaded:true Repeat:true RepeatTimes:0 Procs:4 Sandbox:none \
                   NetInjection:true NetDevices:true Cgroups:false}";
        assert_eq!(ExecOptions::of(old), options);
        assert_eq!(options.flags()[3], "-enable=net_dev,tun");
        assert_eq!(ExecOptions::of("#{\"sandbox\":\"x; rm\"}"), ExecOptions::once(false));
    }
}
