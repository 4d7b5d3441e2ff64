//! Companion calls. They run none of the target's code, but give the target's own calls something
//! to work on.

use abaci_syzlang::COMPANION;

use super::types::Writer;

pub(super) fn describe(writer: &mut Writer<'_>) {
    if writer.takes_any_descriptor() {
        descriptors(writer);
    }
    let defers =
        ["mod_timer", "add_timer", "hrtimer_start", "schedule_work", "queue_work", "delayed_work"];
    let mut calls = writer.source.definitions().flat_map(|it| &it.code.calls);
    // A short sleep gives timers and work items time to run.
    if writer.is_network || calls.any(|call| defers.iter().any(|name| call.callee.contains(name))) {
        let time = [("seconds", "const[0, int64]"), ("nanoseconds", "const[1000000, int64]")];
        let time = writer.fixed_record("pause", &time);
        writer.call("nanosleep", COMPANION, format!("(time ptr[in, {time}], left const[0])"));
    }
}

/// Adds calls that create descriptors for a file, a disk, a pipe, sockets and an eventfd.
fn descriptors(writer: &mut Writer<'_>) {
    let pair = writer.fixed_record("descriptor_pair", &[("first", "fd"), ("second", "fd")]);
    let modes = writer.set("creating_modes", &["0x42", "0x442", "0x842"].map(String::from));
    let disks = writer.set("disks", &["\"/dev/vda\"", "\"/dev/loop0\""].map(String::from));
    let open = |path: &str| {
        format!(
            "(at const[-100], path ptr[in, {path}], flags flags[{modes}], mode const[0x1ff]) fd"
        )
    };
    let calls = [
        ("openat", "file_", open("filename")),
        ("openat", "disk_", open(&format!("string[{disks}]"))),
        ("pipe2", "", format!("(ends ptr[out, {pair}], flags const[0x800])")),
        ("eventfd2", "", "(count intptr[0:2], flags const[0x800]) fd".into()),
        (
            "socketpair",
            "",
            format!(
                "(family const[1], kind intptr[1:2], protocol const[0], ends ptr[out, {pair}])"
            ),
        ),
        ("write", "", "(fd fd, data buffer[in], size len[data])".into()),
        ("ftruncate", "", "(fd fd, size const[0x10000])".into()),
    ];
    let related = format!("(kind intptr[0:7], is_readable intptr[0:1], ends ptr[out, {pair}])");
    writer.pseudo_call("syz_open_pair", COMPANION, related);
    for (call, variant, rest) in calls {
        writer.call(call, &format!("{variant}{COMPANION}"), rest);
    }
}
