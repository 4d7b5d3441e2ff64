//! What a target works on, judged by the headers that it includes. With these in the kernel and a
//! disk in the guest, its calls get past their first checks.

/// A header, and the options that give programs something of that kind to pass in.
const FACILITIES: [(&str, &[&str]); 5] = [
    ("linux/blkdev.h", DISKS),
    ("linux/blk-mq.h", DISKS),
    ("linux/file.h", &["TMPFS", "EVENTFD", "EPOLL", "TIMERFD"]),
    ("net/sock.h", SOCKETS),
    ("linux/netdevice.h", SOCKETS),
];
const DISKS: &[&str] = &["BLK_DEV_LOOP", "VIRTIO_BLK", "TMPFS"];
const SOCKETS: &[&str] = &["UNIX", "INET"];

/// The options that widen the surface of one C file.
pub(crate) fn options(code: &str) -> impl Iterator<Item = &'static str> {
    let included =
        FACILITIES.into_iter().filter(|(header, _)| code.contains(&format!("<{header}>")));
    included.flat_map(|(_, options)| options.iter().copied())
}
