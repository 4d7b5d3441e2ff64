//! The foundation: options that every kernel with a network or a block layer shares.
//!
//! Most of these options add a field to a central structure, such as `task_struct`, `super_block`
//! or `sk_buff`, so turning one on recompiles nearly every file. With all of them on from the
//! start, a change of target compiles little more than the new target.

/// A target that needs none of these options keeps a small kernel, which builds in half the time.
const TRIGGERS: [&str; 4] = ["NET", "BLOCK", "IO_URING", "BPF_SYSCALL"];

pub(crate) const FOUNDATION: &str = "\
    BLOCK BLK_DEV BLK_DEV_LOOP VIRTIO_BLK FILE_LOCKING FHANDLE QUOTA QFMT_V2 UNICODE FS_ENCRYPTION \
    FS_VERITY TMPFS_XATTR TMPFS_POSIX_ACL MEMFD_CREATE KEYS PERSISTENT_KEYRINGS \
    CRYPTO CRYPTO_MANAGER CRYPTO_MANAGER_DISABLE_TESTS CGROUPS CGROUP_NET_CLASSID \
    IO_URING BPF_SYSCALL TIMERFD SIGNALFD MEMBARRIER ADVISE_SYSCALLS KALLSYMS_ALL \
    NET UNIX INET IPV6 IP_MULTICAST PACKET NETDEVICES NET_CORE TUN VETH DUMMY DEBUG_NET \
    BRIDGE CAN MPLS XFRM_USER NETWORK_SECMARK \
    NET_SCHED NET_CLS_ACT NET_SCH_INGRESS NET_CLS_ROUTE4 NET_TC_SKB_EXT \
    NETFILTER NETFILTER_ADVANCED NETFILTER_INGRESS NETFILTER_EGRESS NF_CONNTRACK \
    NF_CONNTRACK_LABELS NF_NAT NF_FLOW_TABLE NF_TABLES NF_TABLES_ARP NF_TABLES_BRIDGE";

/// Whether a kernel with these options is built on the foundation.
pub(crate) fn is_needed_for<'a>(mut options: impl Iterator<Item = &'a str>) -> bool {
    options.any(|option| TRIGGERS.contains(&option))
}
